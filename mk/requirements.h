/* Preprocessed before anything is built, so that a missing or old library gets one clear error. */

#if __has_include(<bpf/libbpf_version.h>)
#include <bpf/libbpf_version.h>
#endif
#if LIBBPF_MAJOR_VERSION < 1
#error "libbpf 1.0 or later is needed. Where none is packaged, run: make libraries"
#endif

#if !__has_include(<Zydis/Disassembler.h>)
#error "Zydis 4.0 or later is needed. Where none is packaged, run: make libraries"
#endif

#if !__has_include(<curl/curl.h>)
#error "The headers of libcurl are missing"
#endif
#if !__has_include(<demangle.h>)
#error "The headers of libiberty are missing"
#endif
#if !__has_include(<elfutils/debuginfod.h>)
#error "The headers of libdebuginfod are missing"
#endif
#if !__has_include(<elfutils/libdw.h>)
#error "The headers of libdw are missing"
#endif
#if !__has_include(<gelf.h>)
#error "The headers of libelf are missing"
#endif
#if !__has_include(<ini.h>)
#error "The headers of inih are missing"
#endif
#if !__has_include(<json-c/json.h>)
#error "The headers of json-c are missing"
#endif
#if !__has_include(<libunwind.h>)
#error "The headers of libunwind are missing"
#endif
#if !__has_include(<lzma.h>)
#error "The headers of liblzma are missing"
#endif
#if !__has_include(<md5.h>)
#error "The headers of libmd are missing"
#endif
#if !__has_include(<curses.h>)
#error "The headers of ncurses are missing"
#endif
#if !__has_include(<protobuf-c/protobuf-c.h>)
#error "The headers of protobuf-c are missing"
#endif
#if !__has_include(<seccomp.h>)
#error "The headers of libseccomp are missing"
#endif
#if !__has_include(<systemd/sd-event.h>)
#error "The headers of libsystemd are missing"
#endif
#if !__has_include(<traceevent/event-parse.h>)
#error "The headers of libtraceevent are missing"
#endif
#if !__has_include(<xxhash.h>)
#error "The headers of xxHash are missing"
#endif
#if !__has_include(<zlib.h>)
#error "The headers of zlib are missing"
#endif
#if !__has_include(<zstd.h>)
#error "The headers of libzstd are missing"
#endif
