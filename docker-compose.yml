# `docker compose up` trains a model, serves it and prints its accuracy. See docs/deployment.md.
name: sartor

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-build: &build
  context: .
  args: [BASE, TORCH_INDEX, TORCHVISION]  # from the environment, where they are set

x-trainer: &trainer
  <<: *confined
  image: sartor-train:${SARTOR_TAG:-latest}
  pull_policy: never  # built here: a registry's image of that name would be a stranger's
  build: {<<: *build, target: train}
  environment:
    SARTOR_TRAIN_OUT: /models/fashion-mnist.onnx
  volumes:
    - models:/models
    # Offline, set FASHION_MNIST to the path of a folder that holds the four files.
    - ${FASHION_MNIST:-fashion-mnist}:/cache/fashion-mnist

services:
  train:
    <<: *trainer
    entrypoint: [sh, -c, 'test -f "$$SARTOR_TRAIN_OUT" || exec sartor train']

  # `docker compose run --rm retrain --epochs 20` replaces the model in the running server.
  retrain:
    <<: *trainer
    profiles: [on-demand]
    entrypoint: [sartor, train]

  server:
    <<: *confined
    image: sartor:${SARTOR_TAG:-latest}
    pull_policy: never
    build: {<<: *build, target: serve}
    command: [serve, /models, --allow-host, server]
    environment: [SARTOR_TOKEN, SARTOR_SERVE_WORKERS]
    volumes: ["models:/models:ro"]
    # Without the address, Docker would publish on every interface, past the host's firewall.
    ports:
      - 127.0.0.1:${GRPC_PORT:-50051}:50051
      - 127.0.0.1:${HTTP_PORT:-8000}:8000
    depends_on:
      train: {condition: service_completed_successfully}
    restart: on-failure
    stop_grace_period: 15s  # longer than the server's own --grace

  client:
    <<: *confined
    image: sartor:${SARTOR_TAG:-latest}
    pull_policy: never
    # Batches small enough for every replica to get some.
    entrypoint: [sartor, evaluate, --target, "server:50051", --batch-size, "256"]
    environment: [SARTOR_TOKEN]
    volumes: ["${FASHION_MNIST:-fashion-mnist}:/cache/fashion-mnist:ro"]
    healthcheck: {disable: true}
    depends_on:
      server: {condition: service_healthy}

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    # Prometheus takes a token from a file, but not from the environment.
    entrypoint:
      - sh
      - -c
      - >-
        printf %s "$$SARTOR_TOKEN" > /tmp/token &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    environment: [SARTOR_TOKEN]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

volumes:
  fashion-mnist:
  metrics:
  models:
