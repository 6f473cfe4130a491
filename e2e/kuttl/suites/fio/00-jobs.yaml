apiVersion: v1
kind: ConfigMap
metadata: {name: jobs}
data:
  filesystem.fio: |
    [global]
    directory=/data
    size=8M
    rw=randwrite
    verify=crc32c
    verify_fatal=1
    verify_state_save=0
    buffer_compress_percentage=50
    refill_buffers=1
    stonewall

    [direct]
    ioengine=libaio
    iodepth=8
    direct=1
    bsrange=4k-128k

    # fio drops the file from the page cache before it verifies.
    [buffered]
    bs=64k
    end_fsync=1
  block.fio: |
    [global]
    filename=/dev/data
    ioengine=libaio
    iodepth=8
    direct=1
    rw=randwrite
    verify=crc32c
    verify_fatal=1
    verify_state_save=0
    stonewall

    [blocks]
    size=8M
    bsrange=4k-256k

    # Several writes to one 4 KiB block are in flight at once.
    [sectors]
    offset=8M
    size=128k
    bs=512

    # These straddle blocks, and the boundary between two stripes.
    [unaligned]
    offset=9728k
    size=1M
    bsrange=512-24k
