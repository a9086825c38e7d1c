INSERT INTO wakeline_mirror.checkpoints VALUES ($1, $2, $3)
ON CONFLICT (pipeline) DO UPDATE SET checkpoint = excluded.checkpoint
