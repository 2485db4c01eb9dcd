# shellcheck shell=sh
# Sets the GPU variables in a qlogin or qrsh login shell, which does not inherit its job's environment.
# Such a shell's PATH may be only /bin:/usr/bin. Outside a job this script has no effect.
if [ -z "${CUDA_VISIBLE_DEVICES+set}" ]; then
    gpualloc_variables=$(PATH=$PATH:/usr/local/bin gpualloc --current --format sh 2>/dev/null) &&
        eval "$gpualloc_variables"
    unset gpualloc_variables
fi
