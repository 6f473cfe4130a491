# Emulated guests stall for longer than the default keep-alive.
csi: {node: {keepAliveSeconds: 15}}
