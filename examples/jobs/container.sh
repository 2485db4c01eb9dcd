#!/bin/bash
#$ -S /bin/bash -cwd -l gpu=1
# Apptainer gets the GPUs through APPTAINERENV_*, even with --cleanenv.
# Docker starts containers outside the job, so it needs UUIDs: docker run --runtime=nvidia -e NVIDIA_VISIBLE_DEVICES
exec gpualloc -- apptainer exec --cleanenv --nv image.sif ./solve
