#!/bin/bash
# Runs eight trials inside one Slurm allocation, two at a time on each GPU. Submit it with sbatch.
#SBATCH --job-name=sweep
#SBATCH --gres=gpu:2
set -euo pipefail

printf '%s\n' 0.001 0.002 0.005 0.01 0.02 0.05 0.1 0.2 |
    xargs -P 4 -n 1 gpualloc -n 0.5 --wait -- ./train --rate
