# For building on an engine that has no bridge.
services:
  train: {build: {network: host}}
  server: {build: {network: host}}
