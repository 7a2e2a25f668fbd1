# Three NATS servers and three workers, on one machine for a trial.
# Put NATS_PASSWORD (letters and digits, a letter first) in deploy/cluster/.env, and then:
#
#   docker compose -f deploy/cluster/compose.yaml up -d
#
# After a change to the topics or the partitions in service.toml, write mappings.conf again:
#
#   streamhmm cluster-config deploy/cluster/service.toml > deploy/cluster/mappings.conf
name: streamhmm-cluster

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-server: &server
  <<: *confined
  image: nats:2.15
  command: [--config, /etc/nats/nats.conf]
  networks:
    default:
      aliases: [nats] # so that broker.url finds whichever are up

x-server-environment: &server-environment
  NATS_PASSWORD: ${NATS_PASSWORD:?choose a password for the servers}
  ROUTE_0: '"nats://route:${NATS_PASSWORD}@nats-0:6222"'
  ROUTE_1: '"nats://route:${NATS_PASSWORD}@nats-1:6222"'
  ROUTE_2: '"nats://route:${NATS_PASSWORD}@nats-2:6222"'

services:
  nats-0:
    <<: *server
    environment:
      <<: *server-environment
      SERVER_NAME: nats-0
    ports:
      - ${MQTT_ADDRESS:-127.0.0.1}:1883:1883
    volumes:
      - .:/etc/nats:ro
      - nats-0:/data

  nats-1:
    <<: *server
    environment:
      <<: *server-environment
      SERVER_NAME: nats-1
    ports:
      - ${MQTT_ADDRESS:-127.0.0.1}:1884:1883
    volumes:
      - .:/etc/nats:ro
      - nats-1:/data

  nats-2:
    <<: *server
    environment:
      <<: *server-environment
      SERVER_NAME: nats-2
    ports:
      - ${MQTT_ADDRESS:-127.0.0.1}:1885:1883
    volumes:
      - .:/etc/nats:ro
      - nats-2:/data

  worker:
    <<: *confined
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    command: [run, /etc/streamhmm/service.toml]
    deploy:
      replicas: 3
    environment:
      STREAMHMM_BROKER__URL: mqtt://nats:1883
      STREAMHMM_BROKER__USERNAME: streamhmm
      STREAMHMM_BROKER__PASSWORD: ${NATS_PASSWORD}
      STREAMHMM_CLUSTER__NATS: >-
        ["nats://streamhmm:${NATS_PASSWORD}@nats-0:4222",
        "nats://streamhmm:${NATS_PASSWORD}@nats-1:4222",
        "nats://streamhmm:${NATS_PASSWORD}@nats-2:4222"]
    tmpfs: [/tmp]
    volumes:
      - .:/etc/streamhmm:ro
      - kernels:/var/cache/streamhmm

volumes:
  nats-0:
  nats-1:
  nats-2:
  kernels:
