# docker compose -f docker/compose.yaml -f docker/compose.nvidia.yaml up
x-first-gpu: &first-gpu
  resources:
    reservations:
      devices:
        - driver: nvidia
          device_ids: ["0"]
          capabilities: [gpu, compute, utility]

services:
  server:
    environment:
      AUGD_DEVICE: gpu # fail at once, in place of falling back to the CPU
    deploy: *first-gpu

  trainer:
    deploy: *first-gpu
