# streamhmm beside its own Mosquitto. Put MQTT_PASSWORD and HTTP_TOKEN in deploy/.env, and then:
#
#   docker compose -f deploy/compose.yaml up -d
#
# Both ports are for this machine alone until MQTT_ADDRESS or HTTP_ADDRESS says otherwise.
name: streamhmm

x-confined: &confined
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2
    user: mosquitto
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?choose a password for the broker}
    # Sets the daemon's login, and keeps any others.
    command:
      - sh
      - -ec
      - |
        umask 077
        touch /mosquitto/data/passwords
        mosquitto_passwd -b /mosquitto/data/passwords streamhmm "$$MQTT_PASSWORD"
        exec mosquitto -c /mosquitto/config/mosquitto.conf
    ports:
      - ${MQTT_ADDRESS:-127.0.0.1}:1883:1883
    tmpfs: [/tmp]
    volumes:
      - ./compose/broker.conf:/mosquitto/config/mosquitto.conf:ro
      - ./mosquitto.conf:/mosquitto/conf.d/streamhmm.conf:ro
      - broker:/mosquitto/data

  streamhmm:
    <<: *confined
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [run, "/etc/streamhmm/${CONFIG_FILE:-washer.toml}"]
    depends_on: [mosquitto]
    environment:
      STREAMHMM_BROKER__URL: mqtt://mosquitto:1883
      STREAMHMM_BROKER__EMBEDDED: "false"
      STREAMHMM_BROKER__USERNAME: streamhmm
      STREAMHMM_BROKER__PASSWORD: ${MQTT_PASSWORD:?choose a password for the broker}
      STREAMHMM_SERVICE__HTTP_TOKEN: ${HTTP_TOKEN:?choose a token for the page}
      TZ: ${TZ:-UTC} # for readings whose times carry no zone
    ports:
      - ${HTTP_ADDRESS:-127.0.0.1}:9108:9108
    tmpfs: [/tmp]
    volumes:
      - ${CONFIG_FOLDER:-../config}:/etc/streamhmm:ro
      - state:/var/lib/streamhmm
      - kernels:/var/cache/streamhmm

volumes:
  broker:
  state:
  kernels:
