# A server and an example trainer that share only the socket's volume. For NVIDIA GPUs, add compose.nvidia.yaml.
name: augd

services:
  server:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: server
    environment:
      AUGD_GROUP: "10001" # without it, only the server's own user may connect
    volumes:
      - socket:/run/augd
    network_mode: none
    cap_drop: [ALL]
    init: true
    restart: unless-stopped # the server exits on a device fault, and clients wait for the next one
    stop_grace_period: 60s

  trainer:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: trainer
    group_add: ["10001"]
    volumes:
      - socket:/run/augd:ro
    network_mode: none
    cap_drop: [ALL]
    init: true
    depends_on:
      server:
        condition: service_healthy

volumes:
  socket:
