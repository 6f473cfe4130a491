package capacity

const (
	// BaseMemory is an engine's default memory on a node of up to 1 TiB.
	BaseMemory = 1 << 30
	// MemoryStep is coarse, because each change of the default restarts every node.
	MemoryStep = 512 << 20

	// 150 MB for each TB keeps the store at full speed.
	memoryPPM  = 150
	mostMemory = 1 << 40
)

func storeMemory(capacityBytes int64) int64 { return capacityBytes / 1e6 * memoryPPM }

// DefaultMemory is for an engine whose capacity drives add up to this.
func DefaultMemory(capacityBytes int64) int64 {
	if capacityBytes <= 1<<40 {
		return BaseMemory
	}
	steps := (storeMemory(capacityBytes) + MemoryStep - 1) / MemoryStep
	return min(BaseMemory+steps*MemoryStep, mostMemory)
}

// IsEnoughMemory says whether such an engine runs at full speed. On a small node, the store's part fits into less than BaseMemory.
func IsEnoughMemory(memory, capacityBytes int64) bool {
	store := storeMemory(capacityBytes)
	return memory >= min(BaseMemory+store, 6*store, mostMemory)
}
