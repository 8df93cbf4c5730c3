/* Preloaded by crash.py: records how long each file was when it was last synced, and can kill at the nth sync. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int folder = -1, record = -1, syncs_left;

void watch_syncs(const char *path, int kill_at) {
    folder = open(path, O_RDONLY | O_DIRECTORY);
    record = openat(folder, "record", O_WRONLY | O_CREAT | O_APPEND, 0600);
    syncs_left = kill_at;
}

static int observe(int file, long call) {
    struct stat before;
    if (record < 0 || fstat(file, &before)) return syscall(call, file);
    if (__atomic_sub_fetch(&syncs_left, 1, __ATOMIC_SEQ_CST) == 0) kill(getpid(), SIGKILL);
    int result = syscall(call, file);
    if (result == 0 && S_ISREG(before.st_mode)) {
        /* A second name keeps the inode's number from going to another file. */
        char source[40], name[24];
        snprintf(source, sizeof source, "/proc/self/fd/%d", file);
        snprintf(name, sizeof name, "%llu", (unsigned long long)before.st_ino);
        linkat(AT_FDCWD, source, folder, name, AT_SYMLINK_FOLLOW);
        dprintf(record, "%s %lld\n", name, (long long)before.st_size);
    }
    return result;
}

int fsync(int file) { return observe(file, SYS_fsync); }

int fdatasync(int file) { return observe(file, SYS_fdatasync); }
