#!/bin/bash
#$ -S /bin/bash -cwd -pe mpi 4 -l gpu=2
# Each rank sees one of the job's GPUs on its host, as device 0. Four ranks on two GPUs share them evenly.
mpirun -np "$NSLOTS" gpualloc --rank -- ./solve
