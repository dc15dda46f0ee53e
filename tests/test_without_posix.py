"""Without POSIX, as on Windows, everything works but a directory store, which says why."""

from tests.support.fresh import python

AS_ON_WINDOWS = """
    import asyncio, subprocess  # on Windows, these take other paths by themselves
    import os, signal, sys
    os.supports_dir_fd.clear()
    for module in "fcntl grp pty pwd resource termios tty".split():
        sys.modules[module] = None
    for name in '''
        chown fchmod fchown fdatasync fork getegid geteuid getgid getgroups getuid getxattr killpg
        lchown listxattr lockf major minor mkfifo posix_fadvise posix_fallocate pread pwrite
        register_at_fork sched_getaffinity setsid setxattr statvfs sync sysconf uname wait
        O_CLOEXEC O_DIRECTORY O_DSYNC O_NOFOLLOW O_NONBLOCK O_SYNC O_TMPFILE WNOHANG
    '''.split():
        vars(os).pop(name, None)
    for name in '''
        SIGALRM SIGBUS SIGCONT SIGHUP SIGKILL SIGPIPE SIGSTOP SIGUSR1 SIGXFSZ alarm pthread_kill
        pthread_sigmask setitimer
    '''.split():
        vars(signal).pop(name, None)
"""


def without_posix(code, cwd):
    return python(f"{AS_ON_WINDOWS}\n    if True:{code}", cwd)


def test_the_names_and_the_help_load_and_a_directory_is_refused(tmp_path):
    code = """
        import casstore, casstore.backends, casstore.testing
        from casstore import *
        from casstore._cli import main
        assert main(["--help"]) == main(["gc", "--help"]) == 0
        sys.stderr = sys.stdout
        assert main(["runs", "--store", "store"]) != 0
        try:
            casstore.open("store")
        except casstore.StorageError as error:
            print(error)
    """
    output = without_posix(code, tmp_path)
    assert "Usage" in output and output.count("a directory store needs POSIX file locks") == 2
    assert not list(tmp_path.iterdir())


def test_a_postgres_store_works(tmp_path, postgres_server):
    code = f"""
        import casstore, pathlib
        from casstore._cli import main
        url, copy = {postgres_server.new_url()!r}, {postgres_server.new_url()!r}
        pathlib.Path("work").mkdir()
        pathlib.Path("work/notes").write_text("kept")
        with casstore.open(url, key=bytes(32)) as store, casstore.open(copy) as other:
            with store.record("job") as run:
                n = run.call("double", lambda n: 2 * n, 4)
                run.save({{"n": n, "work": casstore.Folder("work"), "key": casstore.Secret("s")}})
            store.run("job").restore()["work"].checkout("again")
            store.gc()
            store.export_file("export")
            store.copy(other)
            assert other.verify().ok and store.run("job").restore()["n"] == 8
        assert main(["runs", "--store", url]) == main(["verify", "--store", url]) == 0
    """
    assert "job" in without_posix(code, tmp_path)
    assert (tmp_path / "again" / "notes").read_text() == "kept"
