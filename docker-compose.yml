# docker compose up                  Kafka, a worker, and the synthetic demo log
# LOGS=./my-logs docker compose up   your own log directory instead
# The dashboard is at http://127.0.0.1:6066. Its password: docker compose exec worker cat /data/token
name: ripplecast

x-ripplecast: &ripplecast
  build: .
  init: true
  environment: &environment
    RIPPLECAST_BROKER: kafka:19092

services:
  kafka:
    image: apache/kafka:4.4.0
    # Setting any KAFKA_ variable discards the image's defaults, so all that it needs is here.
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # One broker has no replica to recover from, so it syncs each write before it acknowledges it.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      start_period: 60s
    restart: unless-stopped

  worker:
    <<: *ripplecast
    command: [ripplecast, worker]
    environment:
      <<: *environment
      RIPPLECAST_HOST: 0.0.0.0
      RIPPLECAST_PORT: "6066"
      RIPPLECAST_ADVERTISED_URL: http://worker:6066
      RIPPLECAST_TOKEN_FILE: /data/token
      RIPPLECAST_STATE: /data/state
    ports: ["127.0.0.1:6066:6066"]
    volumes: ["state:/data"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:6066/readyz')"]
      interval: 5s
      start_period: 120s
    depends_on:
      kafka: { condition: service_healthy }
    restart: unless-stopped
    stop_grace_period: 30s

  generate:
    <<: *ripplecast
    command: [ripplecast, generate, --out, /logs]
    volumes: ["demo-log:/logs"]

  publish:
    <<: *ripplecast
    # The workers would drop a log that is sent again. The receipt saves sending it at every start.
    command:
      - sh
      - -c
      - |
        receipt="/data/published-$$(find /logs -maxdepth 1 -type f -exec cksum {} + | sort | cksum | tr ' ' -)"
        test -e "$$receipt" || { ripplecast publish /logs && touch "$$receipt"; }
    volumes: ["${LOGS:-demo-log}:/logs:ro", "state:/data"]
    depends_on:
      generate: { condition: service_completed_successfully }
      worker: { condition: service_healthy }

  forecasts:
    <<: *ripplecast
    command: [ripplecast, tail, forecasts, --from-start]
    depends_on:
      worker: { condition: service_healthy }

volumes:
  kafka:
  state:
  demo-log:
