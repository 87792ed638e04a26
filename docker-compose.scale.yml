# Four aggregator shards, and PostgreSQL as the operator's store.
#
#   export COMPOSE_FILE=docker-compose.yml:docker-compose.scale.yml
#   docker compose up -d --wait
#
# It is a deployment of its own, with its own volumes, on the plain stack's ports and three more.
name: hushgrid-scale

x-database: &database
  HUSHGRID_DATABASE: postgresql://hushgrid@postgres/hushgrid
  PGPASSFILE: /site/operator/pgpass

services:
  provision:
    command: [--postgres]
    environment: { HUSHGRID_SHARDS: "4" }
    volumes: ["database-login:/database-login"]

  aggregator:
    environment: { HUSHGRID_SHARD: 0/4 }
  aggregator-1:
    extends: { file: docker-compose.yml, service: aggregator }
    environment: { HUSHGRID_SHARD: 1/4 }
    ports: !override ["127.0.0.1:8002:8000"]
  aggregator-2:
    extends: { file: docker-compose.yml, service: aggregator }
    environment: { HUSHGRID_SHARD: 2/4 }
    ports: !override ["127.0.0.1:8003:8000"]
  aggregator-3:
    extends: { file: docker-compose.yml, service: aggregator }
    environment: { HUSHGRID_SHARD: 3/4 }
    ports: !override ["127.0.0.1:8004:8000"]

  operator:
    environment: *database
    networks: [default, database]
    depends_on:
      postgres: { condition: service_healthy }

  admin: # `tariff` reads the simulated time from the store.
    environment: *database
    network_mode: !reset null
    networks: [database]

  postgres:
    image: postgres:17-bookworm
    user: postgres
    group_add: ["10001"] # To read its password.
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    depends_on:
      provision: { condition: service_completed_successfully }
    environment:
      POSTGRES_USER: hushgrid
      POSTGRES_PASSWORD_FILE: /database-login/password
    volumes: ["database:/var/lib/postgresql/data", "database-login:/database-login:ro"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=hushgrid]
      interval: 3s
      timeout: 10s
      start_period: 60s

networks:
  database: { internal: true }

volumes:
  database:
  database-login:
