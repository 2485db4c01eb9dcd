"""Compares short steps inside one Slurm allocation with Slurm's own job steps."""
from reporting import print_table
from support.slurm import GPU_COUNT, SlurmHost

STEP_COUNT = 200
LAUNCHERS = ("srun -n 1 --gres=gpu:1 --exact", "gpualloc -n 1 --wait --")


def measure_seconds(host: SlurmHost, launcher: str) -> float:
    script = f"TIMEFORMAT=%R; time seq {STEP_COUNT} | xargs -P {GPU_COUNT} -n 1 {launcher} true || echo error"
    output = host.run_batch_script(script, "-n", str(GPU_COUNT), f"--gres=gpu:{GPU_COUNT}", timeout=600)
    return float(output.splitlines()[-1])


def main() -> None:
    with SlurmHost() as host:
        durations = [measure_seconds(host, launcher) for launcher in LAUNCHERS]
    print_table(f"{STEP_COUNT} steps, {GPU_COUNT} at a time, in one Slurm job",
                ["launcher", "seconds", "rate"],
                [[f"`{launcher} true`", f"{seconds:.2f}", f"{durations[0] / seconds:.1f}"]
                 for launcher, seconds in zip(LAUNCHERS, durations)])


if __name__ == "__main__":
    main()
