uid: orlop-cluster
title: Orlop
rows:
  - - {title: State, stat: name, unit: none, queries: {"{{state}}": orlop_cluster_state == 1}}
    - {title: Nodes up, stat: value, unit: none, queries: {up: sum(orlop_node_up)}}
    - title: Nodes that can fail with no data lost
      stat: value
      unit: none
      queries: {nodes: 'min(orlop_cluster_failures_survivable{keeping="data"})'}
    - {title: Fullest node, stat: value, unit: percentunit, queries: {used: orlop_cluster_fullest_ratio}}
    - {title: Full in, stat: value, unit: dtdurations, queries: {time: max(orlop_cluster_full_in_seconds)}}
    - {title: Savings, stat: value, unit: "suffix::1", queries: {ratio: sum(orlop_node_mapped_bytes) / sum(orlop_node_stored_bytes)}}
  - - title: IOPS
      unit: iops
      queries: {"{{op}}": "sum by (op) (rate(orlop_node_io_duration_seconds_count[$__rate_interval]))"}
    - title: Throughput
      unit: Bps
      queries: {"{{op}}": 'sum by (op) (rate(orlop_node_io_bytes_total{op!="trim"}[$__rate_interval]))'}
    - title: Latency
      unit: s
      queries:
        "{{op}} median": histogram_quantile(0.5, sum by (op, le) (rate(orlop_node_io_duration_seconds_bucket[$__rate_interval])))
        "{{op}} p99": histogram_quantile(0.99, sum by (op, le) (rate(orlop_node_io_duration_seconds_bucket[$__rate_interval])))
  - - title: Busiest volumes
      unit: iops
      queries:
        "{{pvc_namespace}}/{{pvc}}": topk(10, sum by (volume, pvc_namespace, pvc) (rate(orlop_volume_io_duration_seconds_count[$__rate_interval])))
    - title: Slowest drives, p99
      unit: s
      queries:
        "{{node}} {{drive}}": topk(10, histogram_quantile(0.99, sum by (node, drive, le) (rate(orlop_drive_io_duration_seconds_bucket[$__rate_interval]))))
    - title: Drive throughput
      unit: Bps
      queries: {"{{node}} {{role}}": "sum by (node, role) (rate(orlop_drive_io_bytes_total[$__rate_interval]))"}
  - - title: Room used
      unit: percentunit
      queries: {"{{node}}": (orlop_node_stored_bytes + orlop_node_kept_bytes) / (orlop_node_stored_bytes + orlop_node_available_bytes)}
    - {title: Waiting for destage, unit: bytes, queries: {"{{node}}": orlop_node_backlog_bytes}}
    - {title: Shards to resync, unit: none, queries: {"{{node}}": orlop_node_resyncing_shards}}
    - {title: Damaged blocks, unit: none, queries: {"{{node}}": orlop_node_damaged_blocks_total}}
