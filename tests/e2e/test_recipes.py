"""Runs the recipes of docs/users.md unmodified."""
import textwrap

from support.host import wait_until
from support.manual import read_code_blocks

PAGE = "docs/users.md"


def test_tmux_recipe_gives_each_session_of_one_server_its_own_gpu(lab, workloads):
    lab.check_output("ln -s /usr/local/bin/train .")
    lab.check_output(read_code_blocks(PAGE)["tmux"])
    runs = workloads.wait_for_runs(2)
    assert sorted(runs.values()) == ["0", "1"]
    lab.check_output("tmux kill-session -t first")
    wait_until(lambda: len(lab.get_granted_gpus()) == 1, "the first session's grant to end")


def test_jupyter_recipe_gives_each_kernel_its_own_gpu(lab):
    lab.check_output("mkdir -p .local/share/jupyter/kernels/gpu")
    lab.host.write("/home/alice/.local/share/jupyter/kernels/gpu/kernel.json",
                   read_code_blocks(PAGE, "json")["Jupyter"])
    program = """
        from jupyter_client.manager import start_new_kernel
        kernels = [start_new_kernel(kernel_name="gpu", startup_timeout=120) for _ in range(2)]
        for manager, client in kernels:
            client.execute_interactive("import os; print(os.environ['CUDA_VISIBLE_DEVICES'])")

        def interrupt_on_output(message):
            if message["msg_type"] == "stream":
                manager.interrupt_kernel()
        reply = client.execute_interactive("import time; print(flush=True); time.sleep(600)",
                                           output_hook=interrupt_on_output)
        print(reply["content"]["ename"])
        for manager, client in kernels:
            manager.shutdown_kernel()
        """
    output = lab.check_output(["/usr/bin/python3", "-c", textwrap.dedent(program)], timeout=300)
    assert output.split() == ["0", "1", "KeyboardInterrupt"]
    assert lab.get_granted_gpus() == []


def test_thread_pool_recipe_never_shares_a_gpu(lab):
    train_script = "#!/bin/sh\necho $2; flock -n gpu$CUDA_VISIBLE_DEVICES sleep 0.05\n"
    lab.host.write("/home/alice/train", train_script, 0o755)
    program = read_code_blocks(PAGE, "python")["Python thread pools"]
    output = lab.check_output(["/usr/bin/python3", "-c", program])
    assert len(set(output.split())) == 6
    assert lab.get_granted_gpus() == []


def test_docker_recipe_holds_gpu_while_client_runs(lab, workloads):
    workloads.install_script("docker", '#!/bin/sh\nprintenv "$5"; read -r line; true\n')
    client = lab.start(read_code_blocks(PAGE)["Docker"])
    assert client.readline() == "0"
    assert lab.get_granted_gpus() == [0]
    assert client.wait().returncode == 0 and lab.get_granted_gpus() == []
