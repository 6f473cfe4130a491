uid: orlop-volume
title: Orlop volume
variables:
  - {name: namespace, query: "label_values(orlop_volume_size_bytes, pvc_namespace)"}
  - {name: pvc, query: 'label_values(orlop_volume_size_bytes{pvc_namespace="$namespace"}, pvc)'}
rows:
  - - {title: Size, stat: value, unit: bytes, queries: {size: 'orlop_volume_size_bytes{pvc_namespace="$namespace", pvc="$pvc"}'}}
    - {title: Data, stat: value, unit: bytes, queries: {data: 'orlop_volume_data_bytes{pvc_namespace="$namespace", pvc="$pvc"}'}}
    - {title: Copies, stat: value, unit: none, queries: {copies: 'orlop_volume_copies{pvc_namespace="$namespace", pvc="$pvc"}'}}
  - - title: IOPS
      unit: iops
      queries:
        "{{op}}": sum by (op) (rate(orlop_volume_io_duration_seconds_count{pvc_namespace="$namespace", pvc="$pvc"}[$__rate_interval]))
    - title: Throughput
      unit: Bps
      queries:
        "{{op}}": sum by (op) (rate(orlop_volume_io_bytes_total{pvc_namespace="$namespace", pvc="$pvc", op!="trim"}[$__rate_interval]))
  - - title: Latency, p99
      unit: s
      queries:
        "{{op}}": histogram_quantile(0.99, sum by (op, le) (rate(orlop_volume_io_duration_seconds_bucket{pvc_namespace="$namespace", pvc="$pvc"}[$__rate_interval])))
    - title: Errors
      unit: iops
      queries:
        "{{op}}": sum by (op) (rate(orlop_volume_io_errors_total{pvc_namespace="$namespace", pvc="$pvc"}[$__rate_interval]))
