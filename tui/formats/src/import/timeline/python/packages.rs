//! Tells libraries from the user's code in PyTorch's paths.
//!
//! PyTorch cuts each folder of `sys.path` off the front of a path, so `torch/nn/functional.py` looks
//! no different from the user's `models/net.py`. Only the first name is left to go by.

/// The modules of the standard library that are written in Python, less those whose names a program
/// is likelier to use for its own.
const STANDARD_MODULES: &str = "\
    _collections_abc _compression _py_abc _pydecimal _sitebuiltins _strptime _threading_local \
    _weakrefset abc argparse ast asynchat asyncio asyncore base64 bdb bisect bz2 cProfile \
    calendar codecs codeop collections colorsys compileall concurrent configparser contextlib \
    contextvars copy copyreg csv ctypes curses dataclasses datetime dbm decimal difflib dis \
    doctest email encodings enum filecmp fileinput fnmatch fractions ftplib functools \
    genericpath getopt getpass gettext glob graphlib gzip hashlib heapq hmac html http imaplib \
    imp importlib inspect io ipaddress json keyword linecache locale logging lzma mailbox \
    mimetypes modulefinder multiprocessing netrc ntpath numbers opcode operator optparse os \
    pathlib pdb pickle pickletools pkgutil platform plistlib poplib posixpath pprint pstats pty \
    py_compile pydoc queue quopri random re reprlib rlcompleter runpy secrets selectors shelve \
    shlex shutil signal site smtpd smtplib socket socketserver sqlite3 sre_compile sre_constants \
    sre_parse ssl stat statistics string stringprep struct subprocess symtable sysconfig tarfile \
    tempfile textwrap threading timeit token tokenize tomllib traceback tracemalloc tty types \
    typing unittest urllib uuid warnings weakref webbrowser wsgiref xml xmlrpc zipapp zipfile \
    zipimport zoneinfo";

/// If the path is a library's, this gives it under a folder that says so.
pub fn library_path(path: &str) -> Option<String> {
    let first_name = path.split(['/', '\\']).next().unwrap_or(path);
    let module = first_name.strip_suffix(".py").unwrap_or(first_name);
    if trace::is_common_package(module) {
        Some(format!("site-packages/{path}"))
    } else if STANDARD_MODULES.split(' ').any(|name| name == module) {
        Some(format!("lib/python3/{path}"))
    } else {
        None
    }
}
