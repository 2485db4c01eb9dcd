#!/bin/bash
#$ -S /bin/bash -cwd -l gpu=2
# Eight runs on the job's two GPUs: each run starts as soon as a GPU is free.
printf '%s\n' 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 |
    xargs -P 4 -n 1 gpualloc -n 1 --wait -- ./solve --rate
