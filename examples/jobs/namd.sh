#!/bin/bash
#$ -S /bin/bash -cwd -pe smp 4 -l gpu=2
# NAMD's +devices takes indexes into the visible GPUs, which --format ordinal prints.
set -e
eval "$(gpualloc --format sh)" # with hooks, this sets the same values again
namd3 +p"$NSLOTS" +devices "$(gpualloc --format ordinal)" simulation.namd
