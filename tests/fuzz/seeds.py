"""Writes the seed corpus of a fuzz target: seeds.py TARGET DIRECTORY.

For a target with several parsers, the first byte of a seed selects one.
"""
import struct
import sys
from pathlib import Path

DATA_FILES = [
    "CPU=4 GPU=2",
    "# a node\nGPU = 8 // all\nEXCLUDE=0, 2-3,0000:3b:00.0,GPU-12ab\nTOPOLOGY='a b.topo'\nVENDOR=amd\n",
    'NVML="/usr/lib//libnvidia-ml.so"; RESOURCE=gpu,mig:1g.10gb\nDEFAULT=0.5/slot PER=host\n',
    "rsmap=yes hooks=On\r\nFENCE=false NVML=none EXCLUDE=none\n",
    "-0.25", "-2", "-1:30:00", "-1.5min", "-40GiB", "-0,2,4-7", "-a%20\u00e9\u20ac\U0001f600\033[1m",
]

LEDGERS = [
    "VERSION 1\nNODE boot=b space=s gpus=4\nALLOC 0 1 3\nGPU 0 0000:3b:00.0\n"
    "JOBID 12.7 0 1\nSTAMP 12.7 2027-01-02T14:40:18Z\n"
    "ABOUT 12.7 kind=hook uid=5 name=a%20b label=12.7 fenced=1 record=/r turn=2\n"
    "HOLDER 12.7 process=9@100 tag=20001\n"
    "STEP s 1\nSTAMP s 2027-01-02T14:41:00Z\nABOUT s kind=user uid=5 parent=12.7 share=500000 asked=11@120\n"
    "HOLDER s process=10@110 asker=1 leader=8 orphans=7\n"
    "JOBID f 3\nABOUT f told=3 request=1%20GPU\nNOGPU 13\nABOUT 13 kind=job note=few record=/s\n"
    "WAIT w process=12@130 uid=6 since=1798900000 usable=0-1,3 bell=x parent=12.7 count=2 parked=1\nEND\n",
    "VERSION 1\nNODE boot=b\nALLOC 0\nJOBID a 0\nABOUT a kind=user "
    "request=1%20GPU%20of%20model%20A%20with%20at%20least%205%20MiB%20among%200\nHOLDER a process=1@1\nEND\n",
    "VERSION 2\nNODE boot=b x=1\nALLOC 0\nJOBID a 0\n"
    "ABOUT a kind=user exit_status=3 supervisor=2@1 model=A min_memory=5 devices=0-1 y=\n"
    "HOLDER a process=1@1 tentative=1 thread=2 marker=47000000000000ab-47000000000000ac origin=3 z=1\nEND\n",
    "// GPUs\nALLOC 0 1,2 5\n-----\nJOBID 1234 0\nSTAMP 1234 12.04.2010 14:40\njobid 7.1 1 2 # mine\n",
    "DRAIN 1 0000:3b:00.0 2027-01-02T14:40:18Z fan%20noise\nDRAIN 2 - 1798900000 why\n",
    "2027-01-02T14:40:18Z 2027-01-02T15:00:00Z reaped 1000 0-1,3 500000 bash-7 a%20b .\n",
    "2027-01-02T14:40:18Z 2027-01-02T15:00:00Z exited 1000 0 1000000 sh-7 - exit_status=3 x=1 .\n",
]

STAT = "42 (a) b) S 1 42 42 0 -1 4194368 1 0 0 0 0 0 0 0 20 0 1 0 12345 0 0\n"
PROC_FILES = [
    "p" + STAT,
    "uName:\tsh\nUid:\t5\t0\t0\t0\nGid:\t5\t5\t5\t5\nGroups:\t5 20001 \n",
    "nModel: \t A100\nGPU UUID: \t GPU-12ab\nDevice Minor: \t 6\nGPU Excluded:\t No\nBlacklisted: Yes\n",
    "dCharacter devices:\n  1 mem\n511 nvidia-caps\n",
    "ksimd_count 8\ngfx_target_version 90402\nlocation_id 49929\n"
    "domain 2\ndrm_render_minor 136\nunique_id 9\n",
    "xtype 11\nnode_to 5\nweight 15\nmax_bandwidth 200000\n",
    "b../devices/pci0000:00/root/up/down1/card../devices/pci0000:00/root/up/down2/card",
    "iinventory 2\n"
    "card 0 pci=0000:3b:00.0 uuid=GPU-a model=A%20100 mib=40960 numa=0 cpus=0-3 files=195:0 mig=1 kfd=7\n"
    "slice 0 uuid=MIG-a profile=1g.5gb mib=4864 files=511:3,511:4\n"
    "status 0 0 pids=77,78 utilisation=50 used_mib=10 persistence=1\n"
    "status 0 -1 fault=lost lost=1 exclusive=1\nlinks 1 5:4\nwarning slow\ndone 1\n",
]

# The field types of a spooled job record: the type code, and the number of zero bytes in an empty value.
FIELD_TYPES = {"d": (2, 8), "w": (3, 4), "b": (6, 4), "s": (8, 1), "l": (9, 4), "o": (10, 4), "r": (11, 0),
               "h": (12, 1)}
JOB_FIELDS = "wswllllllsssssswswwwswswssbwbwwlwlllwsowwlllbllllwlsllsslllllllllhrllwwwwllddddddwwwl"


def pack_uint32(*values):
    return struct.pack(f">{len(values)}I", *values)


def pack_descriptor(types):
    return pack_uint32(len(types)) + b"".join(pack_uint32(1, FIELD_TYPES[letter][0]) for letter in types)


def pack_element(types, values_by_index):
    """Packs one record. A field that is not in `values_by_index` is empty."""
    values = (values_by_index.get(index, bytes(FIELD_TYPES[letter][1])) for index, letter in enumerate(types))
    bitfield = bytes((len(types) + 7) // 8)
    return pack_uint32(2, len(types)) + bitfield + b"".join(values)


def pack_list(types, *elements):
    header = pack_uint32(1, len(elements)) + b"\0" + pack_uint32(0) + pack_descriptor(types)
    return header + b"".join(pack_element(types, element) for element in elements)


def build_grid_engine_seeds():
    queue = pack_uint32(1) + pack_descriptor("hr") + pack_element("hr", {})
    queues = pack_list(
        "swhwo", {2: b"node1.example\0", 3: pack_uint32(2), 4: queue}, {2: b"node2\0", 3: pack_uint32(1)})
    job = pack_element(JOB_FIELDS, {
        0: pack_uint32(7), 1: b"train\0", 3: pack_list("sl", {1: pack_list("d", {})}), 27: pack_uint32(0x80),
        45: pack_list("sswsdww", {0: b"gpu\0", 4: struct.pack(">d", 2), 6: pack_uint32(1)}),
        64: pack_list("wwwwwswl", {0: pack_uint32(3), 7: queues})})
    return [
        b"j" + pack_uint32(0, 0x10020000) + job,
        "q<job_info><Queue-List><name>a.q@node1</name><job_list><JB_job_number>7</JB_job_number>"
        '<slots>2</slots><tasks>3</tasks><hard_request name="gpu">0x2k</hard_request>'
        '<hard_request name="h_rt">0:1:30.5</hard_request></job_list></Queue-List></job_info>',
        "c#name shortcut type relop requestable consumable\ngpu g INT <= YES JOB 0 0\n",
        "sjob_owner=alice\nprolog=root@/usr/bin/gpualloc --prolog\n job_owner alice\nSGE_GPU=0\\n\\\\1\n",
        "cqname a.q\nslots 4\ncomplex_values gpu=2(0 1),slots=8\nload_report_time 0:0:40\nqname b.q\n",
        "cload_report_time -9" + ":0" * 12 + "\n",
        "spty=0\ns_stack=8.5M\nh_stack=INFINITY\nh_vmem=4g\nh_data=99999999\ns_fsize=1t\n",
        "sA=" + "a" * 9990 + "SGE_GPU=1\n",
    ]


def build_topology_seeds():
    matrix = ("\t\033[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\033[0m\n"
              "GPU0\t X \tNV12\tPXB\t0-3,8\t0\t\tN/A\nGPU1\tNV12\u00a0X\tSYS\t\t1\tN/A\nNIC0\tPXB\tSYS\tX\n")
    seeds = [b"\1GPU0 CPU Affinity\rGPU0 X 0-7\r", b"\2" + matrix.encode()]
    for path in Path(__file__).parents[2].glob("examples/nodes/*.topo"):
        text = path.read_bytes()
        seeds.append(bytes([text.count(b"\nGPU")]) + text)
    return seeds


def write_seeds(target, output_directory):
    seeds = {"data_file": DATA_FILES, "ledger": LEDGERS, "topology": build_topology_seeds(),
             "grid_engine": build_grid_engine_seeds(), "proc_files": PROC_FILES}[target]
    for index, seed in enumerate(seeds):
        contents = seed if isinstance(seed, bytes) else seed.encode()
        Path(output_directory, f"seed-{index}").write_bytes(contents)


if __name__ == "__main__":
    write_seeds(*sys.argv[1:])
