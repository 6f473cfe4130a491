package enginepb

// PinnedMap is the id of the shard map that each engine has for itself.
const PinnedMap = 1<<16 - 1
