"""The truth suite: programs whose call chains are known, and how to build and start each.

A case is a function of a Workshop that returns a Run. Its program prints "ready" once every sample
has one of the run's chains.
"""

import dataclasses
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path

from harness import SLOWDOWN, compile_program, run

PROGRAMS = Path(__file__).parent / "programs"
IS_X86 = platform.machine() == "x86_64"

MAIN = "_start > __libc_start_main* > * > main"
THREAD = "*clone*|thread_start|libc.so.6+* > start_thread|libc.so.6+*"
WORK = "outer > middle > inner"
TRAMPOLINE = "__restore_rt|__restore|*kernel*sigreturn|libc.so.6+*|[vdso]+*"

M32 = ["-m32", "-fno-pie", "-no-pie", "-idirafter", "/usr/include/x86_64-linux-gnu"]

CASES = {}


@dataclasses.dataclass
class Run:
    argv: list
    chains: list
    env: dict = dataclasses.field(default_factory=dict)
    comm: str | None = None            # judge only the processes of this name
    must_see: tuple = ()               # frames that some true stack has
    when_ready: Callable | None = None  # gets the process, before samples count
    cut: str | None = None             # "always", or "by the copy": marks that are in order
    least_true: float = 0.99
    length: int = 1                    # how many times longer than the others it is sampled
    before_perfd: bool = False
    needs_reader: bool = False         # its names come with the live copy only


class Workshop:
    """Builds a case's programs in a directory that everyone can enter."""

    def __init__(self, directory, find_tool):
        self.directory = directory
        self.tool = find_tool

    def build(self, source, *flags, name=None, compiler="gcc"):
        output = self.directory / (name or Path(source).stem)
        return compile_program(PROGRAMS / source, output, "-D_GNU_SOURCE", *flags,
                               compiler=self.tool(compiler))

    def shell(self, script):
        run("sh", "-ec", script, cwd=self.directory)


def case(name, group="c", when=True):
    def register(function):
        if when:
            CASES[f"{group}-{name}"] = function
        return function
    return register


def addresses(program):
    lines = (line.split() for line in run("nm", program).stdout.splitlines())
    return {words[2]: int(words[0], 16) for words in lines if len(words) == 3}


# Linking

def linked(name, *flags, compiler="gcc", start=MAIN, when=True):
    case(name, when=when)(lambda shop: Run([shop.build("chain.c", *flags, compiler=compiler)],
                                           [f"{start} > run > {WORK}"], must_see=["inner"]))


# On arm64 musl's _start jumps on, and so leaves no frame.
MUSL_MAIN = (("_start > " if IS_X86 else "")
             + "libc.so+*|libc_start_main_stage2|__libc_start_main|ld-musl*+* > main")

linked("pie", "-fPIE", "-pie")
linked("not-pie", "-fno-PIE", "-no-pie")
linked("static", "-static")
linked("static-pie", "-fPIE", "-static-pie")
linked("unoptimised", "-O0", "-fno-omit-frame-pointer")
linked("clang", compiler="clang")
linked("lld", "-fuse-ld=lld")
linked("one-segment", "-Wl,-z,noseparate-code")
linked("two-executable-segments", "-no-pie", "-DFAR_TEXT", "-Wl,--section-start=.fartext=0x2000000")
linked("debug-frame-only", "-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
linked("no-unwind-tables", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
linked("musl", compiler="musl-gcc", start=MUSL_MAIN)
linked("musl-static", "-static", compiler="musl-gcc", start=MUSL_MAIN)
linked("32-bit", *M32, when=IS_X86)
linked("signed-returns", "-mbranch-protection=pac-ret+leaf", when=not IS_X86)


@case("started-through-the-loader")
def through_loader(shop):
    program = shop.build("chain.c")
    loader = run("readelf", "-p", ".interp", program).stdout.split()[-1]
    return Run([loader, program], [f"{MAIN} > run > {WORK}"])


@case("throwing", "cxx")
def throwing(shop):
    """The unwinder's last instructions before a handler are cut: up to 9% of this program, by the
    CPU. It takes many samples to tell that from 10%."""
    runtime = "__cxa_*|_Unwind*|*@plt|free|libstdc++*+* > ..."
    chains = ("catcher", "catcher > guarded", "catcher > guarded > thrower")
    return Run([shop.build("throw.cc", "-Wl,-z,now", "-fno-reorder-blocks-and-partition",
                           compiler="g++")],
               [f"{MAIN} > {chain} > {runtime}" for chain in chains], must_see=["thrower"],
               least_true=0.9 if IS_X86 else 0.8, length=25)


@case("exceptions", "cxx")
def cxx(shop):
    serve = f"{MAIN} > shop::serve*"
    return Run([shop.build("chain.cc", "-Wl,-z,now", "-fno-reorder-blocks-and-partition",
                           compiler="g++")],
               [f"{serve} > shop::Order<int>::run* > {WORK}",
                f"{serve} > shop::Order<int>::run* > __cxa_*|std::*|_Unwind*|*@plt > ...",
                f"{serve} > __cxa_*|*@plt|_Unwind*|free|libstdc++*+* > ..."], must_see=["inner"])


@case("plain", "rust")
def rust(shop):
    run(shop.tool("rustc"), "-O", "-o", shop.directory / "chain", PROGRAMS / "chain.rs")
    return Run([shop.directory / "chain"],
               [f"{MAIN} > ... > chain::main > chain::outer > chain::middle > chain::inner"])


@case("stripped", "go")
def go(shop):
    run(shop.tool("go"), "build", "-ldflags=-s -w", "-o", shop.directory / "chain",
        PROGRAMS / "chain.go", env={"CGO_ENABLED": "0"})
    # Without signals, the goroutine is preempted where middle checks the size of its stack.
    middle = "runtime.goexit > runtime.main > main.main > main.outer > main.middle"
    return Run([shop.directory / "chain"],
               [f"{middle} > main.inner", f"{middle} > runtime.morestack* > ...",
                "runtime.clone|runtime.mstart*|runtime.mcall|runtime.morestack > ..."],
               env={"GODEBUG": "asyncpreemptoff=1"}, must_see=["main.inner"])


# Names

@case("stripped")
def stripped(shop):
    program = shop.build("chain.c", "-rdynamic")
    nameless = {name: f"chain+{start:#x}" for name, start in addresses(program).items()}
    run("strip", program)
    return Run([program], [f"{MAIN} > run > {nameless['outer']} > {nameless['middle']} > "
                           f"{nameless['inner']}"], must_see=[nameless["inner"]])


def with_symbols_elsewhere(name, script):
    @case(name)
    def split(shop):
        program = shop.build("chain.c", "-g")
        shop.shell(f"objcopy --only-keep-debug chain chain.debug; strip chain; {script}")
        return Run([program], [f"{MAIN} > run > {WORK}"])


with_symbols_elsewhere("debuglink", "objcopy --add-gnu-debuglink=chain.debug chain")
with_symbols_elsewhere("minidebuginfo", """
    objcopy --strip-debug chain.debug mini; rm chain.debug; xz mini
    objcopy --add-section .gnu_debugdata=mini.xz chain""")


@case("debug-file-by-build-id")
def by_build_id(shop):
    shop.build("chain.c", "-g", "-static", "-Wl,--build-id=0xab" + os.urandom(19).hex())
    shop.shell("""mkdir -p usr/lib/debug/.build-id/ab
        id=$(readelf -n chain | sed -n 's/.*Build ID: ab//p')
        objcopy --only-keep-debug chain usr/lib/debug/.build-id/ab/$id.debug; strip chain""")
    return Run(["unshare", "-m", "sh", "-ec", "mount --bind . .; cd $PWD; mkdir old; "
                "pivot_root . old; exec /chain"], [f"{MAIN} > run > {WORK}"])


@case("bpf-program-loaded-later")
def bpf_program(shop):
    return Run([shop.build("bpf_program.c", "-Wl,-z,now")],
               [f"{MAIN} > run > syscall|syscall@plt"], must_see=["bpf_prog_*_counting_[k]"])


# Frames

def framed(mode, *chains, flags=(), suffix="", in_threads=False, compiler="gcc", main=MAIN,
           thread=THREAD, when=True, **options):
    for where, start in (("", main), ("thread", thread))[:1 + in_threads]:
        def make(shop, where=where, start=start):
            program = shop.build("frames.c", "-Wl,-z,lazy", "-fno-stack-clash-protection", *flags,
                                 compiler=compiler)
            return Run([program, mode, *filter(None, [where])],
                       [f"{start} > start > {chain}" for chain in chains], **options)
        case("-".join(filter(None, [mode.replace("_", "-"), suffix, where])), when=when)(make)


RAISED = f"signals > raise*|gsignal > ... > {TRAMPOLINE} > handler > {WORK}"
SIGNALS = [RAISED, "signals > raise@plt", "signals > raise|gsignal > *kill*|libc.so.6+* > ...",
           "signals > raise|gsignal > *getpid*|*@plt|__kernel_vsyscall|*pc_thunk* > ...",
           "signals > raise|gsignal > pthread_self"]
TIMER = f"timer_signal > interrupted > {TRAMPOLINE} > handler > {WORK}"

framed("plain", f"plain > {WORK}", in_threads=True)
framed("plain", f"plain > {WORK}", suffix="musl", in_threads=True, compiler="musl-gcc",
       flags=["-static"], main=MUSL_MAIN, thread="__clone > start")
# Under emulation the few instructions in which the registers are torn get up to 0.5%.
framed("signals", *SIGNALS, must_see=["handler"], least_true=0.99 if SLOWDOWN == 1 else 0.97)
framed("timer_signal", TIMER, must_see=["inner"])
framed("timer_signal", TIMER, suffix="32-bit", flags=M32, when=IS_X86, must_see=["inner"])
framed("timer_signal", TIMER, suffix="musl", compiler="musl-gcc", flags=["-static"], main=MUSL_MAIN,
       must_see=["inner"])
framed("alternate_stack",
       f"alternate_stack > raise|gsignal > ... > {TRAMPOLINE} > handler > {WORK}",
       cut="by the copy", must_see=["handler"])
# Under emulation the call's own function has only about one sample in a hundred.
framed("system_calls", "system_calls > syscall|syscall@plt",
       must_see=["*getppid*_[k]" if SLOWDOWN == 1 else "*syscall*_[k]"])
framed("system_calls", "system_calls > syscall|syscall@plt > __kernel_vsyscall|*pc_thunk*",
       suffix="32-bit", flags=M32, when=IS_X86, must_see=["__kernel_vsyscall"])
framed("vdso", "vdso > clock_gettime@plt", "vdso > *clock_gettime > *clock_gettime|[vdso]+* > ...",
       must_see=["__vdso_clock_gettime|__kernel_clock_gettime"])
framed("library_calls", "library_calls > rand_r|rand_r@plt", suffix="plt",
       must_see=["rand_r"])
framed("library_calls", "library_calls > rand_r*|*plt*|frames+*",
       "library_calls > _dl_runtime_resolve*|ld-linux*+* > ...", suffix="lazy",
       env={"LD_BIND_NOT": "1"}, must_see=["_dl_fixup|ld-linux*+*"])
framed("realigning", f"realigning > realigned > {WORK}")
framed("ends_with_call", f"ends_with_call > never_returns > {WORK}")
framed("long_jumps", f"long_jumps > jump_back > {WORK}", "long_jumps > jump_back > *longjmp* > ...",
       "long_jumps > *longjmp*|libc.so.6+*")
framed("expression", f"expression > odd_frame > plain > {WORK}")
framed("recursion", f"recursion > recurse*1000 > {WORK}", in_threads=True)
framed("endless_recursion", f"endless_recursion > recurse*2100 > {WORK}", cut="always",
       must_see=["inner"])
framed("descent", *(f"descent > descend*{n} > {WORK}" for n in range(1, 26)),
       "descent > descend > ... > *memset*|libc.so.6+*", cut="by the copy")
framed("untouched_pages", f"untouched_pages > big_frame > {WORK}", in_threads=True,
       cut="by the copy")
framed("two_callers", *(f"two_callers > {side} > shared > deep > {side}_leaf"
                        for side in ("left", "right")), in_threads=True, cut="by the copy")


@case("coroutine")
def coroutine(shop):
    return Run([shop.build("frames.c"), "coroutine"],
               [f"__start_context|__startcontext|libc.so.6+* > plain > {WORK}"],
               cut=None if IS_X86 else "always", must_see=["plain"])


@case("coroutine-without-a-return-address", when=IS_X86)
def bare_coroutine(shop):
    return Run([shop.build("frames.c"), "bare_coroutine"], [f"plain > {WORK}"], must_see=["plain"])


@case("switching")
def switching(shop):
    """On arm64 swapcontext keeps no return address, so few samples show its callers."""
    switch = "pass_control > swapcontext*|libc.so.6+*" + ("" if IS_X86 else " > setcontext")
    return Run([shop.build("frames.c", "-Wl,-z,now"), "switching"],
               [f"{MAIN} > start > switching > {switch}",
                f"__start_context|__startcontext|libc.so.6+* > partner > {switch}"],
               cut="always", must_see=["switching", "partner"] if IS_X86 else ["setcontext"])


# Identity

def rebuilt(shop, entry, name="chain"):
    """Both builds have one build ID, and their functions lie elsewhere."""
    flags = ["-O0"] if entry == "run" else []
    return shop.build("chain.c", f"-DENTRY={entry}", "-Wl,--build-id=0x" + "5a" * 20, *flags,
                      name=name)


@case("deleted-while-running")
def deleted(shop):
    program = shop.build("chain.c")
    return Run([program], [f"{MAIN} > run > {WORK}"], when_ready=lambda _: program.unlink(),
               before_perfd=True)


@case("replaced-while-running")
def replaced(shop):
    program, other = rebuilt(shop, "run"), rebuilt(shop, "usurper", "other")
    return Run([program], [f"{MAIN} > run > {WORK}"], when_ready=lambda _: other.rename(program),
               before_perfd=True)


def second_at_one_path(name, replace):
    @case(name)
    def twice(shop):
        rebuilt(shop, "run"), rebuilt(shop, "successor", "other")
        return Run(["sh", "-c", f"timeout 0.3 ./chain >/dev/null; {replace}; exec ./chain"],
                   [f"{MAIN} > successor > {WORK}"])


second_at_one_path("rewritten-in-place", "touch -r chain other; cp -p other chain")
second_at_one_path("inode-reused", "rm chain; cp other chain")


@case("overlayfs-in-nested-pid-namespaces")
def overlayfs(shop):
    """The host has another program at the same path, and the real one is copied up."""
    program = rebuilt(shop, "impostor")
    rebuilt(shop, "run", "real")
    shop.shell("mkdir layers")
    inner = f"exec unshare -pf {program}"
    return Run(["unshare", "-mpf", "sh", "-ec", f"""
        mount -t tmpfs none layers; mkdir layers/lower layers/upper layers/work
        cp real layers/lower/chain
        mount -t overlay none -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work .
        touch {program}; {inner}"""], [f"{MAIN} > run > {WORK}"], comm="chain")


@case("memfd")
def memfd(shop):
    return Run([shop.build("life.c"), "memfd", shop.build("chain.c")], [f"{MAIN} > run > {WORK}"])


@case("another-library-at-the-same-address")
def swapped(shop):
    libraries = [shop.build("plugin.c", "-shared", "-fPIC", f"-DENTRY={side}_plugin", level,
                            name=f"{side}.so")
                 for side, level in (("first", "-O2"), ("second", "-O0"))]
    use = f"{MAIN} > swap_libraries"
    return Run([shop.build("life.c"), "swap-libraries", *libraries],
               [f"{use} > use_{side} > use_library > {side}_plugin > {WORK}"
                for side in ("first", "second")] + [f"{use} > * > use_library > dl*|_dl* > ..."],
               must_see=["first_plugin", "second_plugin"])


def moved_text(name, *flags, before_perfd=False):
    case(name)(lambda shop: Run([shop.build("life.c", *flags), "move-text"],
                                [f"{MAIN} > move_text > {WORK}"], before_perfd=before_perfd))


moved_text("text-on-huge-pages")
moved_text("text-on-huge-pages-before-perfd", "-fuse-ld=lld", before_perfd=True)


# Life

def brief_lives(name, mode):
    @case(name)
    def spawned(shop):
        """A process has no user stack during exec and exit, so those samples are cut.

        Under emulation exec alone takes up to a tenth of such a life.
        """
        programs = [shop.build("life.c", "-no-pie", f"-Dwork_briefly={side}", level, name=side)
                    for side, level in (("one", "-O2"), ("two", "-O0"))]
        runtime = "_*|*@plt|*.so*+*|one+*|exit|*clock_gettime*|*strcmp*|*register_tm_clones"
        return Run([shop.build("life.c"), mode, *programs],
                   [f"{MAIN} > one > {WORK}", f"{MAIN} > one > {runtime} > ...",
                    f"{MAIN} > {runtime} > ...",
                    f"_start > __libc_start_main* > * > {runtime} > ...",
                    "_dl_start_user|ld-linux*+* > ...", "_start > _dl_*|ld-linux*+* > ...",
                    "_start > *@plt|one+*"],
                   comm="one", must_see=["inner"], least_true=0.95 if SLOWDOWN == 1 else 0.8,
                   length=4)


brief_lives("lives-20-ms", "spawn")
brief_lives("reused-pid", "reuse-pid")


@case("vfork")
def vfork(shop):
    return Run([shop.build("life.c"), "vfork"], [f"{MAIN} > in_vfork > {WORK}"])


def main_exits(name, before_perfd):
    case(name)(lambda shop: Run([shop.build("life.c"), "main-exits"],
                                [f"{THREAD} > survivor > {WORK}"], before_perfd=before_perfd))


main_exits("main-thread-exits", False)
main_exits("main-thread-exited-before-perfd", True)


@case("exec-from-a-thread")
def thread_execs(shop):
    return Run([shop.build("life.c"), "thread-execs", shop.build("chain.c")],
               [f"{MAIN} > run > {WORK}"])


@case("running-before-perfd")
def earlier(shop):
    return Run([shop.build("chain.c")], [f"{MAIN} > run > {WORK}"], before_perfd=True)


# Generated code. Each runs with a /tmp of its own, and as PID 1 of its own namespace.

def private(*argv):
    return ["unshare", "-mpf", "--mount-proc", "sh", "-ec",
            'mount -t tmpfs none /tmp; exec "$@"', "sh", *argv]


def generated(mode, chain, **options):
    @case(f"jit-{mode}")
    def make(shop):
        shop.build("jit.c", "-fno-omit-frame-pointer")
        return Run(private("./jit", mode), [f"{MAIN} > {chain} > {WORK}"], comm="jit", **options)


generated("framed", "before > first_[j]", **({} if IS_X86 else {"least_true": 0.5}))
generated("frameless", "before > first_[j]", **({} if IS_X86 else {"cut": "always"}))
generated("append", "after > second_[j]")
generated("rewrite", "after > second_[j]")
generated("exec", "after > [unknown]_[j]")


def node_run(shop, name_pattern, *flags, **options):
    names = [name_pattern.replace("NAME", name) for name in ("drive", "outer", "middle", "inner")]
    chains = [f"_start > ... > {' > '.join(names[:n])} > Builtins_* > ..." for n in range(1, 5)]
    chains.append(f"{THREAD} > *PlatformWorkerThread*|libnode.so*+* > ...")
    argv = [shop.tool("node"), *flags, "-e", (PROGRAMS / "chain.js").read_text()]
    # An emulator interrupts only at branches, and `inner` has none once it is inlined.
    return Run(private(*argv), chains, must_see=[names[-1 if SLOWDOWN == 1 else -2]],
               when_ready=lambda _: time.sleep(0.2), **options)


@case("as-it-is-started", "node")
def node(shop):
    return node_run(shop, "NAME_[j]|NAME_[i]", needs_reader=True)


@case("with-a-map", "node")
def node_with_map(shop):
    return node_run(shop, "*:?NAME *|NAME_[j]", "--perf-basic-prof", "--no-turbo-inlining",
                    "--single-threaded", "--interpreted-frames-native-stack",
                    cut=None if IS_X86 else "by the copy")


JAVA_MAIN = f"{THREAD} > ... > JavaCalls::call_helper*|libjvm.so+*"
JVM_OWN_CODE = "Interpreter*|libjvm.so+*|I2C/C2I*|*Runtime*|resolve_*|wrong_method*|*Blob*"
JVM_HOUSEKEEPING = f"{THREAD} > thread_native_entry*|libjvm.so+* > ..."


def java(shop, *flags, when_ready=None):
    run(shop.tool("javac"), "-d", shop.directory, PROGRAMS / "Chain.java")
    methods = [f"Chain.{name}_*" for name in ("main", "outer", "middle", "inner")]
    # Until all is compiled, each method may call the JVM, or be on its way to the next.
    chains = [" > ".join([JAVA_MAIN, *methods[:depth], JVM_OWN_CODE, "..."])
              for depth in range(1, len(methods) + 1)]
    return Run([shop.tool("java"), *flags, "-cp", shop.directory, "Chain"],
               [*chains, JVM_HOUSEKEEPING], when_ready=when_ready,
               must_see=["Chain.outer_*"])


@case("with-frame-pointers-and-a-map", "java")
def java_prepared(shop):
    return java(shop, "-XX:+PreserveFramePointer", "-XX:-Inline",
                when_ready=lambda process: run(shop.tool("jcmd"), process.pid, "Compiler.perfmap"))


@case("stock", "java")
def java_stock(shop):
    return java(shop)
