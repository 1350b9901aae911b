# The whole platform on one Docker host, without GPUs: see "Docker Compose" in docs/how-to/one-machine.md.
# The first start generates the credentials, into volumes that only the containers which need them mount.
name: seatrial

x-shared-settings: &shared-settings
  AWS_EC2_METADATA_DISABLED: "true"
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  SEATRIAL_CREDENTIALS_DIR: /credentials
  SEATRIAL_GATEWAY_URL: http://gateway:8000  # The URL that the gateway announces is the Docker host's.
  SEATRIAL_HEALTH_PORT: "8080"
  SEATRIAL_NATS_URL: nats://nats:4222
  SEATRIAL_NATS_USER: seatrial
  # Passed on when your shell or .env sets them.
  HF_ENDPOINT:
  HF_TOKEN:
  SEATRIAL_HARDWARE_PROFILES:
  SEATRIAL_HF_TOKEN_REPOS:
  SEATRIAL_JUDGE_SUBMISSION:
  SEATRIAL_SUITES:

x-settings: &settings
  <<: *shared-settings
  SEATRIAL_HOME: /home/seatrial/.seatrial
  SEATRIAL_S3_ENDPOINT: http://garage:3900
  SEATRIAL_JUDGE_LABELS:
  SEATRIAL_JUDGE_REPO:
  SEATRIAL_RUBRIC_API_KEY:
  SEATRIAL_RUBRIC_MODEL:
  SEATRIAL_RUBRIC_URL:

x-credentials:
  - &garage-credentials garage-credentials:/credentials/garage:ro
  - &gateway-credentials gateway-credentials:/credentials/gateway:ro
  - &nats-credentials nats-credentials:/credentials/nats:ro
  - &s3-credentials s3-credentials:/credentials/s3:ro

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 24

x-confined: &confined
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-light: &light
  <<: *confined
  build: {context: ., dockerfile: deploy/Dockerfile, target: light}
  read_only: true
  tmpfs: [/tmp]
  environment: *settings
  volumes: [*nats-credentials, *s3-credentials]
  depends_on:
    nats: {condition: service_healthy}
    garage-setup: {condition: service_completed_successfully}
  healthcheck: &ready
    <<: *often
    # Through a shell, since podman splits the arguments of a plain command at their spaces.
    test: python -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"

# These run their jobs, predictors or judge as processes of their own container.
x-with-torch: &with-torch
  <<: *light
  build: {context: ., dockerfile: deploy/Dockerfile, target: cpu}

services:
  credentials:
    <<: *light
    command: [python, -m, seatrial_cli.stack.compose, credentials]
    restart: on-failure
    volumes:
      - garage-credentials:/credentials/garage
      - gateway-credentials:/credentials/gateway
      - nats-credentials:/credentials/nats
      - s3-credentials:/credentials/s3
    depends_on: {}
    healthcheck: {disable: true}

  nats:
    image: nats:2.11-alpine
    command:
      - sh
      - -ec
      - PASSWORD=$$(cat /credentials/nats/SEATRIAL_NATS_PASSWORD); export PASSWORD; exec nats-server --config /etc/nats/nats.conf
    restart: unless-stopped
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - ./deploy/compose/nats.conf:/etc/nats/nats.conf:ro
      - nats:/var/lib/nats
      - *nats-credentials
    depends_on:
      credentials: {condition: service_completed_successfully}
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  garage:
    image: dxflrs/garage:v2.2.0
    command: [/garage, server]
    restart: unless-stopped
    environment:
      GARAGE_ADMIN_TOKEN_FILE: /credentials/garage/admin_token
      GARAGE_CONFIG_FILE: /etc/garage.toml
      GARAGE_METRICS_TOKEN_FILE: /credentials/garage/admin_token
      GARAGE_RPC_SECRET_FILE: /credentials/garage/rpc_secret
      RUST_LOG: warn
    ports: ["127.0.0.1:3900:3900"]
    volumes:
      - ./deploy/compose/garage.toml:/etc/garage.toml:ro
      - garage:/var/lib/garage
      - *garage-credentials
    depends_on:
      credentials: {condition: service_completed_successfully}
    healthcheck:
      <<: *often
      test: [CMD, /garage, status]

  garage-setup:
    <<: *light
    command: [python, -m, seatrial_cli.stack.compose, garage, "http://garage:3903"]
    restart: on-failure
    volumes: [*garage-credentials, *s3-credentials]
    depends_on:
      garage: {condition: service_healthy}
    healthcheck: {disable: true}

  # Its built-in configuration takes OTLP and keeps traces in memory.
  jaeger:
    image: jaegertracing/jaeger:2.10.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

  deployment-manager:
    <<: *light
    command: [seatrial-deployment-manager]
    environment:
      <<: *settings
      SEATRIAL_WEBHOOKS:
    volumes: [*nats-credentials, *s3-credentials, "secrets:/home/seatrial/.seatrial/secrets"]

  quantizer:
    <<: *with-torch
    command: [seatrial-quantizer]
    volumes: [*nats-credentials, *s3-credentials, "quantizer:/home/seatrial", "secrets:/home/seatrial/.seatrial/secrets"]

  # An endpoint is an address of the Docker host. The two checks and the gateway reach the same port on this container.
  deployer:
    <<: *with-torch
    command: [seatrial-deployer]
    environment:
      <<: *settings
      SEATRIAL_LOCAL_BIND: 0.0.0.0
      SEATRIAL_LOCAL_PORTS: 8100-8119
    ports: ["127.0.0.1:8100-8119:8100-8119"]
    volumes: [*nats-credentials, *s3-credentials, "deployer:/home/seatrial", "secrets:/home/seatrial/.seatrial/secrets"]

  stress-checker:
    <<: *light
    command: [seatrial-stress-checker]
    environment:
      <<: *settings
      SEATRIAL_PREDICTOR_HOST: deployer

  scorer:
    <<: *with-torch
    command: [seatrial-scorer]
    environment:
      <<: *settings
      SEATRIAL_PREDICTOR_HOST: deployer
    volumes: [*nats-credentials, *s3-credentials, "scorer:/home/seatrial"]

  profiler:
    <<: *with-torch
    command: [seatrial-profiler]
    volumes: [*nats-credentials, *s3-credentials, "profiler:/home/seatrial", "secrets:/home/seatrial/.seatrial/secrets"]

  gateway:
    <<: *light
    command: [seatrial-gateway]
    environment:
      <<: *settings
      SEATRIAL_ADVERTISED_URL: http://127.0.0.1:8000
      SEATRIAL_GATEWAY_HOST: 0.0.0.0
      SEATRIAL_GATEWAY_NAMES: '["localhost", "gateway"]'
      SEATRIAL_GATEWAY_PORT: "8000"
      SEATRIAL_JAEGER_URL: http://localhost:16686
      SEATRIAL_PREDICTOR_HOST: deployer
      SEATRIAL_PROVIDERS:
    ports: ["127.0.0.1:8000:8000"]
    volumes: [*nats-credentials, *s3-credentials, *gateway-credentials, "secrets:/home/seatrial/.seatrial/secrets"]

  recorder:
    <<: *light
    command: [seatrial-recorder]

  # Your own stages: STAGE_IMAGE=example/gates STAGE_MODULE=licence_gate docker compose --profile stage up
  stage:
    <<: *confined
    profiles: [stage]
    image: ${STAGE_IMAGE:-set-stage-image}
    command: [seatrial, run, "${STAGE_MODULE:-}"]
    environment:
      <<: *shared-settings
      SEATRIAL_PREDICTOR_HOST: deployer
    volumes: [*nats-credentials]
    depends_on:
      nats: {condition: service_healthy}
    healthcheck: *ready

volumes:
  nats:
  garage:
  quantizer:
  deployer:
  scorer:
  profiler:
  secrets:
  garage-credentials:
  gateway-credentials:
  nats-credentials:
  s3-credentials:
