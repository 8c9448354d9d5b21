"""Charts, timelines, sliders and the player. They read traces and nothing else."""
