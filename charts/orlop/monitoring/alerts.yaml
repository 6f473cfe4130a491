# The chart adds to each a runbook_url: the heading of its name in docs/troubleshooting.md.
groups:
  - name: orlop
    rules:
      - alert: OrlopUnavailable
        expr: max(orlop_cluster_state{state="unavailable"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Some of Orlop's writes wait. kubectl orlop status names the nodes to bring back."}
      - alert: OrlopStateUnknown
        expr: max(orlop_cluster_state{state="unknown"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Nothing tells whether Orlop's engines serve. Check the storage nodes and their orlop-node-agent pods."}
      - alert: OrlopAgentSilent
        expr: max(orlop_cluster_condition{condition="Reporting"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A storage node's agent does not answer, so its drives are not watched. kubectl orlop status names the node."}
      - alert: OrlopVolumeFailing
        expr: max by (volume, pvc_namespace, pvc) (orlop_volume_state{state=~"unavailable|full"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The I/O of {{ $labels.pvc_namespace }}/{{ $labels.pvc }} waits or fails. kubectl orlop status says why."}
      - alert: OrlopDegraded
        expr: max(orlop_cluster_state{state="degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Some data has fewer copies or paths than it should. kubectl orlop status says why."}
      - alert: OrlopNodeDown
        expr: max by (node) (orlop_node_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Storage node {{ $labels.node }} does not serve. Bring it back."}
      - alert: OrlopPoolFilling
        expr: max(orlop_cluster_fullest_ratio) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A storage node has used {{ $value | humanizePercentage }} of its room. Add drives, or delete volumes."}
      - alert: OrlopPoolFullSoon
        expr: max(orlop_cluster_full_in_seconds) < 7 * 86400
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "At this rate the pool is full in {{ $value | humanizeDuration }}. Add drives, or delete volumes."}
      - alert: OrlopPoolFull
        expr: max(orlop_cluster_condition{condition="PoolFull"}) == 1
        labels: {severity: critical}
        annotations: {summary: "The pool is full, and writes fail. Delete volumes or snapshots."}
      - alert: OrlopBlocksLost
        expr: max(orlop_node_lost_blocks) > 0
        labels: {severity: critical}
        annotations: {summary: "Some blocks are damaged on every copy. The BlocksLost events name the volumes to restore."}
      - alert: OrlopBlocksDamaged
        expr: sum by (node) (increase(orlop_node_damaged_blocks_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} has read damaged blocks. Check its drives."}
      - alert: OrlopDriveErrors
        expr: sum by (node, drive) (increase(orlop_drive_io_errors_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.drive }} on node {{ $labels.node }} gives errors. Replace it."}
      - alert: OrlopDriveFailing
        expr: max by (node, drive) (orlop_drive_failing) == 1
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.drive }} on node {{ $labels.node }} is failing. Replace it once it is drained."}
      - alert: OrlopDriveWorn
        expr: max by (node, drive) (orlop_drive_wear_ratio) >= 0.9
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.drive }} on node {{ $labels.node }} has used {{ $value | humanizePercentage }} of its life. Plan to replace it."}
      - alert: OrlopDriveHot
        expr: max by (node, drive) (orlop_drive_temperature_celsius) >= 70
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.drive }} on node {{ $labels.node }} is at {{ $value }} °C. Check its cooling."}
      - alert: OrlopDriveMediaErrors
        expr: sum by (node, drive) (increase(orlop_drive_media_errors_total[1h])) > 0
        labels: {severity: warning}
        annotations: {summary: "Drive {{ $labels.drive }} on node {{ $labels.node }} has lost some of its data. Drain it if that goes on."}
      - alert: OrlopVolumeSlow
        expr: histogram_quantile(0.9, sum by (volume, pvc_namespace, pvc, le) (rate(orlop_volume_io_duration_seconds_bucket{op!="trim"}[5m]))) > 0.1024
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One in ten of {{ $labels.pvc_namespace }}/{{ $labels.pvc }}'s commands takes over 0.1 s. kubectl orlop top drives shows a slow drive."}
      - alert: OrlopUpgradeHalted
        expr: max(orlop_cluster_condition{condition="UpToDate", reason="Halted"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A new node pod does not work, so the rollout has stopped. Correct the change, or take it back."}
      - alert: OrlopUpgradeAwaitsOrder
        expr: max(orlop_cluster_condition{condition="UpToDate", reason="AwaitsOrder"}) == 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "The nodes stay on the old release, and give no metrics. kubectl orlop status names the command that upgrades them."}
      - alert: OrlopMemoryMisfit
        expr: max by (reason) (orlop_cluster_condition{condition="MemoryFits"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The engines' memory does not suit some node ({{ $labels.reason }}). kubectl orlop status says what to set."}
      - alert: OrlopMisconfigured
        expr: max by (reason) (orlop_cluster_condition{condition="Configured"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A part of the StorageCluster is not in force ({{ $labels.reason }}). kubectl orlop status says what to do."}
      - alert: OrlopCertificateExpiring
        expr: min(orlop_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The engines' certificate ends in {{ $value | humanizeDuration }}. Check its issuer."}
      - alert: OrlopOperatorSilent
        expr: count(orlop_engine_serving) unless on () orlop_cluster_state
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The operator gives no metrics, so most of Orlop's alerts cannot fire. Check its pod."}
