"""What a run leaves on the disk: checkpoints, their record and its migrations, and run folders."""
