# A primary, two replicas and three Sentinels: docker compose -f docker/compose.sentinel.yaml up --build
#
# Clients join this network, and ask the Sentinels on port 26379 for the primary named "filters". Sentinel
# returns IP addresses, so the nodes have fixed ones. In production, put each node and each Sentinel on its own machine.
name: mayhold-sentinel

# A failover rewrites the configuration files of the nodes and the Sentinels, so the files live in the volumes
# and are created only at the first start.
x-node: &node
  image: mayhold
  pull_policy: never
  restart: unless-stopped
  entrypoint:
    - sh
    - -c
    - '[ -f /data/node.conf ] || echo "$$FIRST_CONFIGURATION" >/data/node.conf; exec mayhold /data/node.conf'

x-replica: &replica
  <<: *node
  depends_on: [node1]
  environment:
    FIRST_CONFIGURATION: |
      min-replicas-to-write 1
      min-replicas-max-lag 2
      replicaof 172.29.79.11 6379

x-sentinel: &sentinel
  <<: *node
  depends_on: [node1, node2, node3]
  entrypoint:
    - sh
    - -c
    - '[ -f /data/sentinel.conf ] || echo "$$FIRST_CONFIGURATION" >/data/sentinel.conf; exec redis-sentinel /data/sentinel.conf'
  healthcheck:
    test: [CMD, redis-cli, -p, "26379", ping]
  environment:
    # A primary that is cut off from its replicas refuses writes before the Sentinels promote one of them.
    FIRST_CONFIGURATION: |
      sentinel monitor filters 172.29.79.11 6379 2
      sentinel down-after-milliseconds filters 5000
      sentinel failover-timeout filters 60000

services:
  node1:
    <<: *node
    build: ..
    environment:
      FIRST_CONFIGURATION: |
        min-replicas-to-write 1
        min-replicas-max-lag 2
    networks: { default: { ipv4_address: 172.29.79.11 } }
    volumes: [node1:/data]
  node2:
    <<: *replica
    networks: { default: { ipv4_address: 172.29.79.12 } }
    volumes: [node2:/data]
  node3:
    <<: *replica
    networks: { default: { ipv4_address: 172.29.79.13 } }
    volumes: [node3:/data]
  sentinel1:
    <<: *sentinel
    networks: { default: { ipv4_address: 172.29.79.21 } }
    volumes: [sentinel1:/data]
  sentinel2:
    <<: *sentinel
    networks: { default: { ipv4_address: 172.29.79.22 } }
    volumes: [sentinel2:/data]
  sentinel3:
    <<: *sentinel
    networks: { default: { ipv4_address: 172.29.79.23 } }
    volumes: [sentinel3:/data]

networks:
  default:
    ipam:
      config:
        # Clients get their addresses from the upper half of the subnet.
        - { subnet: 172.29.79.0/24, ip_range: 172.29.79.128/25 }

volumes: { node1: {}, node2: {}, node3: {}, sentinel1: {}, sentinel2: {}, sentinel3: {} }
