SELECT format, checkpoint FROM wakeline_mirror.checkpoints WHERE pipeline = $1
