"""Images, masks, datasets and preprocessing. Nothing here imports Paddle."""
