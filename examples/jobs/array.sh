#!/bin/bash
#$ -S /bin/bash -cwd -t 1-3 -l gpu=1
# Each array task gets its own GPU.
CUDA_VISIBLE_DEVICES=$(gpualloc) || exit
export CUDA_VISIBLE_DEVICES
./solve "input.$SGE_TASK_ID"
