global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sartor
    # Compose's DNS gives the address of every replica.
    dns_sd_configs:
      - {names: [server], type: A, port: 8000, refresh_interval: 5s}
    # docker-compose.yml writes SARTOR_TOKEN here. A server without a token ignores the header.
    authorization:
      credentials_file: /tmp/token
