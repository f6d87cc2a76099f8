# Three shards of two nodes, and three members of etcd: docker compose -f docker/compose.cluster.yaml up --build
#
# Clients join this network, or run on the same Linux host, and start at any node: redis-cli -c -h 172.29.80.11
# Nodes redirect them to IP addresses, so those are fixed. In production, put the nodes of a shard on different
# machines, and likewise the members of etcd.
name: mayhold-cluster

x-etcd: &etcd
  image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
  restart: unless-stopped
  entrypoint:
    - etcd
    - --data-dir=/data
    - --listen-client-urls=http://0.0.0.0:2379
    - --listen-peer-urls=http://0.0.0.0:2380
    - --initial-cluster=etcd1=http://172.29.80.41:2380,etcd2=http://172.29.80.42:2380,etcd3=http://172.29.80.43:2380
    # Otherwise etcd keeps every former state, until it is full.
    - --auto-compaction-retention=1h
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 5s

x-mayhold: &mayhold
  image: ${MAYHOLD_IMAGE:-mayhold}
  pull_policy: never

x-node: &node
  <<: *mayhold
  restart: unless-stopped
  # Compose stops the nodes first, so that they can still hand over.
  depends_on: [etcd1, etcd2, etcd3]
  environment:
    MAYHOLD_CLUSTER_ETCD: http://172.29.80.41:2379,http://172.29.80.42:2379,http://172.29.80.43:2379

services:
  etcd1:
    <<: *etcd
    command: --name etcd1 --advertise-client-urls http://172.29.80.41:2379 --initial-advertise-peer-urls http://172.29.80.41:2380
    networks: { default: { ipv4_address: 172.29.80.41 } }
    volumes: [etcd1:/data]
  etcd2:
    <<: *etcd
    command: --name etcd2 --advertise-client-urls http://172.29.80.42:2379 --initial-advertise-peer-urls http://172.29.80.42:2380
    networks: { default: { ipv4_address: 172.29.80.42 } }
    volumes: [etcd2:/data]
  etcd3:
    <<: *etcd
    command: --name etcd3 --advertise-client-urls http://172.29.80.43:2379 --initial-advertise-peer-urls http://172.29.80.43:2380
    networks: { default: { ipv4_address: 172.29.80.43 } }
    volumes: [etcd3:/data]
  a1:
    <<: *node
    build: ..
    command: --cluster-shard a --cluster-announce-ip 172.29.80.11
    networks: { default: { ipv4_address: 172.29.80.11 } }
    volumes: [a1:/data]
  a2:
    <<: *node
    command: --cluster-shard a --cluster-announce-ip 172.29.80.12
    networks: { default: { ipv4_address: 172.29.80.12 } }
    volumes: [a2:/data]
  b1:
    <<: *node
    command: --cluster-shard b --cluster-announce-ip 172.29.80.21
    networks: { default: { ipv4_address: 172.29.80.21 } }
    volumes: [b1:/data]
  b2:
    <<: *node
    command: --cluster-shard b --cluster-announce-ip 172.29.80.22
    networks: { default: { ipv4_address: 172.29.80.22 } }
    volumes: [b2:/data]
  c1:
    <<: *node
    command: --cluster-shard c --cluster-announce-ip 172.29.80.31
    networks: { default: { ipv4_address: 172.29.80.31 } }
    volumes: [c1:/data]
  c2:
    <<: *node
    command: --cluster-shard c --cluster-announce-ip 172.29.80.32
    networks: { default: { ipv4_address: 172.29.80.32 } }
    volumes: [c2:/data]
  # The first shard begins with all slots. This spreads them once, so that a later start undoes no drain.
  rebalance:
    <<: *mayhold
    restart: on-failure
    depends_on:
      a1: { condition: service_healthy }
      a2: { condition: service_healthy }
      b1: { condition: service_healthy }
      b2: { condition: service_healthy }
      c1: { condition: service_healthy }
      c2: { condition: service_healthy }
    entrypoint:
      - sh
      - -ec
      - |
        [ ! -f /data/done ] || exit 0
        until redis-cli -h 172.29.80.11 CLUSTER INFO | grep -q cluster_known_nodes:6; do sleep 1; done
        mayhold cluster rebalance --url redis://172.29.80.11
        touch /data/done
    healthcheck: { disable: true }
    volumes: [rebalance:/data]

networks:
  default:
    ipam:
      config:
        # Clients get their addresses from the upper half of the subnet.
        - { subnet: 172.29.80.0/24, ip_range: 172.29.80.128/25 }

volumes: { etcd1: {}, etcd2: {}, etcd3: {}, a1: {}, a2: {}, b1: {}, b2: {}, c1: {}, c2: {}, rebalance: {} }
