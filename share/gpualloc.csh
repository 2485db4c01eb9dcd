# Sets the GPU variables in a qlogin or qrsh login shell, which does not inherit its job's environment.
# Such a shell's PATH may be only /bin:/usr/bin. Outside a job this script has no effect.
set gpualloc_program = /usr/local/bin/gpualloc
if ( -X gpualloc ) set gpualloc_program = gpualloc
if ( ! $?CUDA_VISIBLE_DEVICES ) then
    $gpualloc_program --current >& /dev/null && eval "`$gpualloc_program --current --format csh`"
endif
unset gpualloc_program
