// Preloaded, this makes the files of the stand-in tree behave as a driver's do: each read and write first goes to
// amdgpu.py, which brings the file up to date or carries out the command, and may answer with an error.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static __thread int opened = -1;  // for writing. Only its first write counts, as a command must come whole.
static __thread char opened_path[4096];

static int ask(const char *verb, const char *path, const char *data, size_t size) {
    struct sockaddr_un address = {AF_UNIX};
    char message[8192];
    unsigned char answer = EIO;
    int named = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", getenv("STANDIN_DRIVER"));
    int length = snprintf(message, sizeof message, "%s\n%s\n%.*s", verb, path, (int)size, data);
    int driver = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (!connect(driver, (void *)&address, sizeof address.sun_family + 1 + named)) {
        send(driver, message, length, MSG_NOSIGNAL);
        while (recv(driver, &answer, 1, 0) < 0 && errno == EINTR) {}
    }
    close(driver);
    return errno = answer;
}

static int open_file(const char *path, int flags, int mode) {
    const char *host = getenv("STANDIN_HOST");
    int ours = host && !strncmp(path, host, strlen(host));
    ours = ours && (!strncmp(path + strlen(host), "/sys/", 5) || !strncmp(path + strlen(host), "/dev/", 5));
    int writes = (flags & O_ACCMODE) != O_RDONLY;
    if (ours && !writes && ask("read", path, "", 0)) return -1;
    int file = syscall(SYS_openat, AT_FDCWD, path, (ours ? flags & ~O_TRUNC : flags) | O_LARGEFILE, mode);
    if (ours && writes) {
        opened = file;
        snprintf(opened_path, sizeof opened_path, "%s", path);
    }
    return file;
}

#define OPEN(name)                                                                     \
    int name(const char *path, int flags, ...) {                                       \
        va_list rest;                                                                  \
        va_start(rest, flags);                                                         \
        int mode = va_arg(rest, int);                                                  \
        va_end(rest);                                                                  \
        return open_file(path, flags, mode);                                           \
    }
OPEN(open)
OPEN(open64)

ssize_t write(int file, const void *data, size_t size) {
    if (file != opened) return syscall(SYS_write, file, data, size);
    opened = -1;
    return ask("write", opened_path, data, size) ? -1 : (ssize_t)size;
}
