# A service for each image of `laneprobe container build --docker`. Copy .env.example to .env, and then:
#
#     docker compose run --rm rocm7.2 laneprobe demo

x-common: &common
  # A registry's image of the same name would be a stranger's.
  pull_policy: never
  init: true
  stdin_open: true
  tty: true
  cap_add: [SYS_PTRACE]
  security_opt: ["${LANEPROBE_SECURITY_OPT:-no-new-privileges}"]
  shm_size: 8g
  network_mode: ${LANEPROBE_NETWORK:-bridge}
  working_dir: /workspace
  volumes:
    - type: bind
      source: ${LANEPROBE_PROJECT:?copy .env.example to .env}
      target: /workspace

x-rocm: &rocm
  <<: *common
  devices: ["/dev/kfd:/dev/kfd", "/dev/dri:/dev/dri"]
  group_add: [video]

services:
  cpu:
    <<: *common
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:cpu
  cuda:
    <<: *common
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
  rocm7.0:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.0
  rocm7.1:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.1
  rocm7.2:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.2
  rocm7.0-asan:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.0-asan
  rocm7.1-asan:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.1-asan
  rocm7.2-asan:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:rocm7.2-asan
  custom:
    <<: *rocm
    image: ${LANEPROBE_IMAGE:?copy .env.example to .env}:${LANEPROBE_CUSTOM_TAG:-custom}
