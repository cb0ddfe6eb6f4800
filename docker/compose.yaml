# One machine with GPUs: Prefect, its database, an S3 store, workers and the dashboard. See docs/sweeps.md.
name: mansu

x-environment: &environment
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_UI_URL: http://127.0.0.1:4200
  MANSU_STORE: s3://mansu/store
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in docker/.env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in docker/.env}
  AWS_EC2_METADATA_DISABLED: "true"
  HF_TOKEN: ${HF_TOKEN:-}

x-mansu: &mansu
  image: mansu-worker
  pull_policy: never
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    setup: {condition: service_completed_successfully}

x-worker: &worker
  <<: *mansu
  command: prefect worker start --pool mansu --limit 1
  environment: {<<: *environment, MANSU_DEVICE: cuda}
  volumes: [models:/home/mansu]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: pg_isready --host 127.0.0.1 --username prefect, interval: 5s, retries: 20}

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for the keys, so the master, the volumes and the filer listen inside the container alone.
    command: >-
      server -dir=/data -s3 -s3.port=9000 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -ip=127.0.0.1 -ip.bind=127.0.0.1
      -master.peers=none -master.telemetry=false -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in docker/.env}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in docker/.env}
    ports: ["127.0.0.1:9000:9000"]
    volumes: [seaweedfs:/data]
    healthcheck: {test: "wget -q -O /dev/null http://127.0.0.1:9000/healthz", interval: 5s, retries: 20}

  prefect:
    image: mansu-worker
    build: {context: .., dockerfile: docker/Dockerfile}
    restart: unless-stopped
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?set it in docker/.env}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/mansu/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  # Creates the bucket, the store and the pool, and exits.
  setup:
    <<: *mansu
    restart: "no"
    command:
      - sh
      - -c
      - python -c "import s3fs; s3fs.S3FileSystem().makedirs('mansu', exist_ok=True)" && mansu deploy
    depends_on:
      prefect: {condition: service_healthy}
      s3: {condition: service_healthy}

  # One worker for each GPU, each taking one cell at a time.
  worker-0:
    <<: *worker
    deploy:
      resources: {reservations: {devices: [{driver: nvidia, device_ids: ["0"], capabilities: [gpu]}]}}
  worker-1:
    <<: *worker
    profiles: [two-gpus]
    deploy:
      resources: {reservations: {devices: [{driver: nvidia, device_ids: ["1"], capabilities: [gpu]}]}}

  # Runs scheduled sweeps, and so sees their files. It needs no GPU.
  control:
    <<: *mansu
    command: prefect worker start --pool mansu-control --type process
    working_dir: /project
    volumes: ["${MANSU_PROJECT:-..}:/project:ro"]

  dashboard:
    <<: *mansu
    command: mansu dashboard --host 0.0.0.0
    ports: ["127.0.0.1:8501:8501"]

volumes:
  postgres:
  seaweedfs:
  models:
