/* Preloaded in front of glibc, this shows calls.py each call that reads or changes a file, whichever library makes it.
 *
 * `before` answers with an errno to fail with, negated; with a number of bytes to cut a write down to; or with 0.
 * `after` hears of the calls that succeeded. An offset of -1 means the file's own position.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/types.h>

struct piece { char *start; size_t length; };
typedef long (*hook)(const char *kind, int descriptor, const char *path, const char *target, long offset, long size);
hook before, after;
static __thread int in_hook;

static long ask(hook whom, const char *kind, int file, const char *path, const char *target, long offset, long size) {
    if (!whom || in_hook) return 0;
    in_hook = 1;
    long answer = whom(kind, file, path, target, offset, size);
    in_hook = 0;
    return answer;
}

#define REAL(name) ((long (*)())dlsym(RTLD_NEXT, #name))
#define BODY(type, kind, file, path, target, offset, size, call)              \
    long cut = ask(before, kind, file, path, target, offset, size);           \
    if (cut < 0) return errno = -cut, -1;                                     \
    type result = call;                                                       \
    if (result >= 0) ask(after, kind, file, path, target, offset, result);    \
    return result;
#define ON_FILE(type, name, kind, offset, size, parameters, ...) \
    type name parameters { BODY(type, kind, file, NULL, NULL, offset, size, REAL(name)(file, ##__VA_ARGS__)) }
#define ON_PATH(name, kind, folder, target, parameters, ...) \
    int name parameters { BODY(int, kind, folder, path, target, 0, 0, REAL(name)(__VA_ARGS__)) }
/* The flags travel as the offset. */
#define OPEN(name, folder, parameters, ...)                                                      \
    int name parameters {                                                                        \
        va_list rest;                                                                            \
        va_start(rest, flags);                                                                   \
        int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;  \
        va_end(rest);                                                                            \
        BODY(int, "open", folder, path, NULL, flags, 0, REAL(name)(__VA_ARGS__, flags, mode))    \
    }

OPEN(open, AT_FDCWD, (const char *path, int flags, ...), path)
OPEN(open64, AT_FDCWD, (const char *path, int flags, ...), path)
OPEN(openat64, folder, (int folder, const char *path, int flags, ...), folder, path)
ON_PATH(mkdir, "mkdir", AT_FDCWD, NULL, (const char *path, mode_t mode), path, mode)
ON_PATH(rename, "rename", AT_FDCWD, target, (const char *path, const char *target), path, target)
ON_PATH(link, "link", AT_FDCWD, target, (const char *path, const char *target), path, target)
ON_PATH(unlink, "unlink", AT_FDCWD, NULL, (const char *path), path)
ON_PATH(rmdir, "unlink", AT_FDCWD, NULL, (const char *path), path)
ON_PATH(unlinkat, "unlink", folder, NULL, (int folder, const char *path, int flags), folder, path, flags)
ON_FILE(int, fsync, "fsync", 0, 0, (int file))
ON_FILE(int, fdatasync, "fsync", 0, 0, (int file))
ON_FILE(int, ftruncate, "truncate", length, 0, (int file, off_t length), length)
ON_FILE(int, ftruncate64, "truncate", length, 0, (int file, off_t length), length)
ON_PATH(truncate64, "truncate", AT_FDCWD, NULL, (const char *path, off_t length), path, length)
ON_FILE(long, read, "read", -1, size, (int file, void *data, size_t size), data, size)
ON_FILE(long, pread, "read", at, size, (int file, void *data, size_t size, off_t at), data, size, at)
ON_FILE(long, pread64, "read", at, size, (int file, void *data, size_t size, off_t at), data, size, at)
ON_FILE(long, preadv64v2, "read", at, 0, (int file, void *pieces, int count, off_t at, int flags),
        pieces, count, at, flags)
ON_FILE(long, write, "write", -1, size, (int file, void *data, size_t size), data, cut ?: size)
ON_FILE(long, pwrite, "write", at, size, (int file, void *data, size_t size, off_t at), data, cut ?: size, at)
ON_FILE(long, pwrite64, "write", at, size, (int file, void *data, size_t size, off_t at), data, cut ?: size, at)
ON_FILE(long, writev, "write", -1, pieces->length, (int file, struct piece *pieces, int count),
        cut ? &(struct piece){pieces->start, cut} : pieces, cut ? 1 : count)
