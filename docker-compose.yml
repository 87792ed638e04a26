# 200 simulated meters, one more limited like a Raspberry Pi, and the servers.
#
#   docker compose up -d --wait
#   docker compose exec operator hushgrid token operator     # the dashboard's link
#
# docs/operating.md has the rest.
name: hushgrid

x-confined: &confined
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-command: &command
  <<: *confined
  image: hushgrid:local
  pull_policy: never
  tmpfs: [/tmp]

# The utility's side, which writes every party's folder. It has no network.
x-provisioning: &provisioning
  <<: *command
  network_mode: none
  healthcheck: { disable: true }
  volumes:
    - site:/site
    - aggregator:/site/aggregator
    - operator:/site/operator
    - fleet:/site/fleet
    - meter:/site/meter-1
    - broker:/broker
    - kernels:/kernels

x-service: &service
  <<: *command
  restart: unless-stopped
  depends_on:
    provision: { condition: service_completed_successfully }
    broker: { condition: service_healthy }

services:
  # Runs at every `up`, and changes nothing that is set up already.
  provision:
    <<: *provisioning
    build: .
    entrypoint: [python, /opt/compose/provision.py]
    environment: # Any option of `hushgrid init` can go here. It counts at the first start only.
      HUSHGRID_METERS: ${HUSHGRID_METERS:-200}
      HUSHGRID_SPEED: ${HUSHGRID_SPEED:-7200} # A week takes 84 seconds.
      HUSHGRID_BILLING_PERIOD: week

  # docker compose run --rm admin COMMAND...
  admin:
    <<: *provisioning
    profiles: [admin]

  broker:
    <<: *confined
    image: eclipse-mosquitto:2
    command: [mosquitto, -c, /broker/mosquitto.conf]
    restart: unless-stopped
    depends_on:
      provision: { condition: service_completed_successfully }
    volumes: ["broker:/broker:ro"]
    tmpfs: [/mosquitto/data, /mosquitto/log]
    healthcheck: # It answers, and turns away a client that has no login.
      test: mosquitto_pub -h 127.0.0.1 -t health -n 2>&1 | grep -qi "not authori"
      interval: 3s
      timeout: 10s
      retries: 10

  aggregator:
    <<: *service
    command: >-
      aggregator aggregator --listen 0.0.0.0:8000
      --broker mqtt://aggregator@broker --password-file aggregator/broker-password
    volumes: ["aggregator:/site/aggregator", "kernels:/kernels:ro"]
    ports: ["127.0.0.1:${AGGREGATOR_PORT:-8001}:8000"]

  operator:
    <<: *service
    command: >-
      operator operator --listen 0.0.0.0:8000
      --broker mqtt://operator@broker --password-file operator/broker-password
    environment:
      HUSHGRID_URL: http://127.0.0.1:${DASHBOARD_PORT:-8000}
    volumes: ["operator:/site/operator", "kernels:/kernels:ro"]
    ports: ["127.0.0.1:${DASHBOARD_PORT:-8000}:8000"]

  fleet:
    <<: *service
    command: >-
      fleet fleet --listen 0.0.0.0:8000
      --broker mqtt://fleet@broker --password-file fleet/broker-password
    volumes: ["fleet:/site/fleet", "kernels:/kernels:ro"]

  meter:
    <<: *service
    command: >-
      meter meter-1 --listen 0.0.0.0:8000
      --broker mqtt://meter@broker --password-file meter-1/broker-password
    volumes: ["meter:/site/meter-1", "kernels:/kernels:ro"]
    cpus: 0.25
    mem_limit: 384m
    memswap_limit: 384m

volumes:
  site:
  aggregator:
  operator:
  fleet:
  meter:
  broker:
  kernels:
