# shellcheck shell=bash disable=SC2154 # common.sh and images.sh set the variables
# The lab's nodes: QEMU guests with emulated NVMe drives.

# Each storage node has these drives, with serial numbers such as cache-1.
declare -A drive_sizes=([cache]=512M [capacity]=2G [spare]=256M)

kernel_options=(
  console=ttyS0 quiet loglevel=5 net.ifnames=0
  # A guest can stall for seconds. It must not fall back on a slow clock, or give up on a service.
  tsc=reliable no_timer_check nowatchdog systemd.default_timeout_start_sec=600
  # With fixed addresses, QEMU translates a program once instead of at every start.
  norandmaps
  # On one CPU, nvme-tcp's worker can spin for minutes on a lock that a preempted pod holds.
  preempt=none nvme_tcp.wq_unbound=1
  # Work that is dear when emulated.
  mitigations=off init_on_alloc=0 clearcpuid=rep_good cryptomgr.notests lsm=yama audit=0
)

drives_of() { [ "$1" = "$compute_node" ] || echo cache capacity spare; }
sector_size() { if [ "$1" = node-2 ]; then echo 4096; else echo 512; fi; }

create_disks() {
  local node=$1 drive
  mkdir "$lab/$node"
  qemu-img create -q -f qcow2 -F raw -b "$guest/root.img" "$lab/$node/root.qcow2"
  qemu-img create -q -f qcow2 -F raw -b "$lab/images.img" "$lab/$node/images.qcow2"
  ln -s "$guest"/tree/boot/{vmlinuz,initrd} "$lab/$node/"
  for drive in $(drives_of "$node"); do truncate -s "${drive_sizes[$drive]}" "$lab/$node/$drive.img"; done
  echo 0 >"$lab/$node/shift"
  if [ "$node" = node-3 ] && ! has hardware; then
    printf 'label: gpt\nsize=64MiB\nsize=+\n' | sfdisk --quiet "$lab/$node/capacity.img" >/dev/null
  fi
}

medium_options() { echo "if=none,id=$2-medium,format=raw,cache=unsafe,discard=unmap,file=$lab/$1/$2.img"; }

drive_options() {
  local sector serial=$2-${1#node-}
  sector=$(sector_size "$1")
  [ ! -e "$lab/$1/$2.serial" ] || serial=$(<"$lab/$1/$2.serial")
  echo "nvme,id=$2,bus=$2-slot,drive=$2-medium,serial=$serial,logical_block_size=$sector,physical_block_size=$sector"
}

# monitor NODE WORD...: gives QEMU a command, and prints its answer.
monitor() { socat -t 2 - "unix-connect:$lab/$1/monitor,shut-none" <<<"${*:2}" | tr -d '\r' | sed '1,2d; /^(qemu) /d'; }

is_pulled() { grep -q 'Removable device' <<<"$(monitor "$1" info block "$2-medium")"; }

# QEMU asks the guest's kernel, which removes the drive five seconds later and tells no program.
pull() {
  monitor "$1" device_del "$2"
  wait_for 300 "$1 to lose its $2 drive" is_pulled "$1" "$2"
  monitor "$1" drive_del "$2-medium"
  rm "$lab/$1/$2.img"
}

# plug NODE DRIVE SERIAL: a serial number such as capacity-new gives it the size of that kind.
plug() {
  [ ! -e "$lab/$1/$2.img" ] || die "$1 has a $2 drive. Pull it first."
  truncate -s "${drive_sizes[${3%%-*}]:-${drive_sizes[$2]}}" "$lab/$1/$2.img"
  echo "$3" >"$lab/$1/$2.serial"
  monitor "$1" drive_add 0 "$(medium_options "$1" "$2")"
  monitor "$1" device_add "$(drive_options "$1" "$2")"
}

move_drives() {
  ! running "$1" || die "$1 has power. Run \"hack/lab power-off $1\"."
  echo $(($(<"$lab/$1/shift") + 1)) >"$lab/$1/shift"
}

power_on() {
  local node=$1 number=${1#node-} dir=$lab/$1 drive slot place=0 arguments options=("${kernel_options[@]}")
  ! running "$node" || return 0
  if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    arguments=(-accel kvm -cpu host)
  else
    # Newer models offer wide vectors and string instructions, which are slower when emulated.
    arguments=(-accel tcg -cpu Westmere)
  fi
  if has hardware; then
    arguments+=(-device 'intel-iommu,intremap=on,aw-bits=48')
    options+=(intel_iommu=on iommu=pt)
  fi
  ! has "no-multipath-$node" || options+=(nvme_core.multipath=N)
  # Linux's own hot-plug driver then handles the slots, and their lights.
  arguments+=(-global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off -monitor "unix:$dir/monitor,server,nowait")
  for drive in $(drives_of "$node"); do
    slot=$(((place++ + $(<"$dir/shift")) % ${#drive_sizes[@]} + 1))
    arguments+=(-device "pcie-root-port,id=$drive-slot,slot=$slot,addr=1$slot")
    [ ! -e "$dir/$drive.img" ] || arguments+=(-drive "$(medium_options "$node" "$drive")" -device "$(drive_options "$node" "$drive")")
  done
  # The host's page cache outlives a guest's power, so the host need not flush it.
  spawn "$node" qemu-system-x86_64 -nodefaults -display none -machine q35,sata=off,smbus=off -smp 1 -m 2048 \
    "${arguments[@]}" -uuid "00000000-0000-4000-8000-00000000000$number" -serial stdio \
    -kernel "$dir/vmlinuz" -initrd "$dir/initrd" \
    -append "${options[*]} systemd.hostname=$node systemd.machine_id=$(printf %032d "$number")" \
    -drive "if=virtio,cache=unsafe,file=$dir/root.qcow2" -drive "if=virtio,cache=unsafe,file=$dir/images.qcow2" \
    -virtfs "local,path=$lab/share,mount_tag=lab,security_model=none,readonly=on" -device virtio-rng-pci \
    -netdev "tap,id=net,ifname=$node,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,romfile=,mac=52:54:00:77:00:1$number"
}

# guest_run NODE [COMMAND...]: the words reach the guest as they are.
guest_run() {
  local node=$1
  shift
  in_lab ssh -F none -i "$lab/ssh" -o BatchMode=yes -o LogLevel=ERROR -o ConnectTimeout=60 -o ServerAliveInterval=60 \
    -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o IdentityAgent=none \
    "root@$(node_address "$node")" ${1+"PATH=/usr/sbin:\$PATH ${*@Q}"}
}

# The boot id tells a kubelet that has come back from the status that it left behind.
node_is_ready() {
  [ "$(in_lab kubectl get node "$1" \
    -o 'jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}')" = "$2 True" ]
}

booted_or_dead() { ! running "$1" || guest_run "$1" true; }

wait_for_node() {
  wait_for 600 "$1 to boot. Its console is in $lab/logs/$1.log" booted_or_dead "$1"
  running "$1" || die "$1 has stopped: $(tail -n 5 "$lab/logs/$1.log")"
  wait_for 600 "$1 to be Ready" node_is_ready "$1" "$(guest_run "$1" cat /proc/sys/kernel/random/boot_id)"
}
