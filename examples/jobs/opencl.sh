#!/bin/bash
#$ -S /bin/bash -cwd -l gpu=1
# NVIDIA's OpenCL reads CUDA_VISIBLE_DEVICES, and AMD's reads GPU_DEVICE_ORDINAL. gpualloc sets both,
# so the program's device 0 is the job's GPU.
exec gpualloc -- ./opencl-program --device 0
