# Replicas behind nginx on 127.0.0.1:8000, and Prometheus on 127.0.0.1:9090. See docs/deployment.md.
name: opserve

# Dask's workers open a file by the path that the server has for it.
x-data: &data ${OPSERVE_DATA:-./data}:/data:ro

# For OPSERVE_DATA_URL=s3://bucket/prefix. Dask's workers read with keys of their own, so they get these too.
x-s3: &s3
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-dask: &dask
  build: .
  profiles: [dask]
  init: true
  restart: unless-stopped
  healthcheck: {disable: true}

services:
  opserve:
    build: .
    deploy:
      replicas: 2
      resources:
        limits: {memory: 3g} # --memory defaults to half of this
    environment:
      <<: *s3
      OPSERVE_ALLOWED_HOST: ${OPSERVE_ALLOWED_HOST:-}
      OPSERVE_API_KEY: ${OPSERVE_API_KEY:-}
      OPSERVE_CORS_ORIGIN: ${OPSERVE_CORS_ORIGIN:-}
      OPSERVE_DATA: ${OPSERVE_DATA_URL:-/data}
      OPSERVE_DATA_AUTH: ${OPSERVE_DATA_AUTH:-}
      OPSERVE_DRAIN_DELAY: 5
      OPSERVE_LONG_TIMEOUT: ${OPSERVE_LONG_TIMEOUT:-}
      OPSERVE_NO_AUTH: "true" # only because nginx is published on loopback alone. A key still holds.
      OPSERVE_ROOT_PATH: ${OPSERVE_ROOT_PATH:-}
      OPSERVE_SCHEDULER: ${OPSERVE_SCHEDULER:-}
      OPSERVE_SCRATCH: /scratch
      OPSERVE_STORE: /store
    volumes:
      - store:/store
      - scratch:/scratch
      - *data
    stop_grace_period: 70s # more than --drain-delay and --drain-timeout together
    restart: unless-stopped

  nginx:
    image: nginx:1.28-alpine
    depends_on:
      opserve: {condition: service_healthy}
    ports: ["127.0.0.1:8000:8000"] # to publish it beyond loopback, remove OPSERVE_NO_AUTH above
    volumes:
      - ./deploy/nginx/nginx.conf:/etc/nginx/nginx.conf:ro
      - ./deploy/nginx/replicas.conf:/etc/nginx/replicas.conf:ro
    stop_grace_period: 70s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: api-key, target: /etc/prometheus/api-key}
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

  # The scheduler runs any code that it is sent, so its port is not published.
  scheduler:
    <<: *dask
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *dask
    command: [dask, worker, "tcp://scheduler:8786", --no-dashboard, --preload, service.kernels.compiled]
    depends_on: [scheduler]
    environment: *s3
    deploy:
      replicas: 2
    volumes:
      - *data

configs:
  api-key:
    content: ${OPSERVE_API_KEY:-none} # a server with no key ignores the header

volumes:
  metrics:
  scratch:
  store:
