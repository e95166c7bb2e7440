//! Wrappers: programs that run another command, such as `sudo`, `timeout`, `xargs` and `sh -c`.
//!
//! This file finds the inner command among a wrapper's words, so that it gets a verdict of its own.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::programs::base_name;
use crate::policy::shell::syntax::{UNKNOWN, Word, is_listed};

/// What a wrapper runs.
pub(crate) enum Inner {
    /// A command that is already split into words, as in `sudo rm x`.
    Command(Vec<Word>),
    /// A shell line that must be parsed, as in `sh -c 'rm x'`.
    Line(Word),
}

/// A wrapper's words, split into its own and those that it runs.
#[derive(Default)]
pub(crate) struct Wrapped {
    /// The wrapper's own words, with its name: `timeout 5` in `timeout 5 make`.
    pub(crate) own: Vec<Word>,
    /// What the wrapper runs. `find` with several `-exec` has several.
    pub(crate) inner: Vec<Inner>,
    /// How many words come before the inner command. If the inner command is not simply the rest of
    /// the words, as with `find -exec`, this is at least the number of all words.
    pub(crate) offset: usize,
    /// Other positions at which the inner command might start, if the table is wrong about which
    /// options take a value. In `sudo --new-option x rm y` it might be `x` or `rm`.
    pub(crate) other_offsets: Vec<usize>,
    /// The variables that the wrapper sets for the inner command, as in `env CI=1 make`.
    pub(crate) variables: Vec<String>,
    /// The folder in which the inner command runs, if the wrapper changes it, as `env -C` does.
    pub(crate) folder: Option<Word>,
    /// The inner command runs in the current shell, as with `eval`. A `cd` in it affects later commands.
    pub(crate) in_same_shell: bool,
}

/// One row of the table of wrappers. Each list of options is separated by spaces.
#[derive(Clone, Copy)]
struct Wrapper {
    /// The wrappers that the row describes, separated by commas. A name may include subcommands, as
    /// `uv tool run` does.
    names: &'static str,
    /// Options that take a value which needs no special treatment.
    valued: &'static str,
    /// Options whose value is the folder in which the inner command runs.
    folder: &'static str,
    /// Options whose value is a shell line.
    line: &'static str,
    /// Options with which the wrapper runs nothing, such as `command -v`.
    runs_nothing: &'static str,
    /// How many operands come before the inner command. `timeout` has one, the duration.
    operands: usize,
    /// The wrapper joins the remaining words with spaces and runs them as a shell line, as `eval` does.
    joins: bool,
}

const fn wrapper(names: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { names, valued, folder: "", line: "", runs_nothing: "", operands: 0, joins: false }
}

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    wrapper("nohup,setsid,builtin,busybox,toybox,unbuffer,chronic,fakeroot,caffeinate,noglob,nocorrect,valgrind,torsocks,\
             bundle exec,poetry run,pipenv run,pdm run,hatch run,pnpm exec,pnpm dlx,yarn exec,yarn dlx,bunx,\
             pipx run,git bisect run,mise exec,asdf exec,xcrun", ""),
    Wrapper { runs_nothing: "-v -V", ..wrapper("command", "") },
    wrapper("exec", "-a"),
    wrapper("harness exec,harness mcp", "--policy --journal --tenant --run --wait --principal --role --timeout --max-output --allow-missing"),
    wrapper("nice,ionice", "-n -c --adjustment --class"),
    wrapper("time", "-f -o --format --output"),
    wrapper("stdbuf", "-i -o -e --input --output --error"),
    wrapper("strace,ltrace", "-e -o -p -s -u -E -P -a -b -I"),
    wrapper("unshare,nsenter,setpriv,prlimit,systemd-run,xvfb-run", "-t -S -G -w -R -p -u -s -n --target"),
    Wrapper { folder: "-C --chdir", line: "-S --split-string", ..wrapper("env", "-u --unset -a -P") },
    Wrapper { folder: "-D --chdir",
              ..wrapper("sudo,doas,pkexec", "-u -g -h -p -C -R -T -U -r -t --user --group --host --prompt --role --type") },
    Wrapper { operands: 1, ..wrapper("timeout,gtimeout", "-s -k --signal --kill-after") },
    Wrapper { operands: 1, ..wrapper("chroot,taskset,chrt,rustup run,direnv exec", "") },
    Wrapper { operands: 1, line: "-c --command", ..wrapper("flock,su,script", "-w -E -s -g --timeout --shell") },
    Wrapper { line: "-c --command", ..wrapper("runuser", "-u -g -s --user") },
    wrapper("xargs", "-I -n -P -L -s -d -E -a -J --max-args --max-procs --max-chars --delimiter --arg-file"),
    Wrapper { joins: true, ..wrapper("parallel", "-j -n -N -I -a --jobs") },
    Wrapper { joins: true, ..wrapper("eval,git submodule foreach", "") },
    Wrapper { joins: true, ..wrapper("watch", "-n --interval") },
    Wrapper { line: "-c --call", ..wrapper("npx,npm exec,npm x", "-p --package -w --workspace") },
    Wrapper { folder: "--directory",
              ..wrapper("uv run,uvx,uv tool run", "-p --python --with --from --extra --group --package --project --env-file") },
    wrapper("conda run,mamba run,micromamba run", "-n -p --name --prefix"),
];

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

pub(crate) fn is_shell(program: &str) -> bool {
    SHELLS.contains(&program)
}

/// Whether the words start with a wrapper from the table, even if they give it nothing to run.
pub(crate) fn is_wrapper(words: &[Word]) -> bool {
    let spellings = words.first().and_then(|name| BY_PROGRAM.get(name.program()));
    spellings.into_iter().flatten().any(|(names, _)| starts_with(words, names).is_some())
}

/// Splits a command into its wrapper and what that runs. `None` if it is no wrapper, or runs nothing.
pub(crate) fn unwrap(words: &[Word]) -> Option<Wrapped> {
    let (name, rest) = words.split_first()?;
    let with = |own: &[Word], inner| Wrapped {
        own: own.into(),
        inner: vec![inner],
        offset: own.len(),
        ..Wrapped::default()
    };
    match base_name(name.program()) {
        "find" => return find_exec_commands(words, "-exec -execdir -ok -okdir"),
        "fd" | "fdfind" => return find_exec_commands(words, "-x -X --exec --exec-batch"),
        "trap" => {
            return Some(with(
                words.get(..1)?,
                Inner::Line(rest.iter().find(|word| !word.text.starts_with('-'))?.clone()),
            ));
        }
        "alias" => {
            let values = rest
                .iter()
                .filter_map(|word| Some(Inner::Line(Word::new(word.text.split_once('=')?.1))));
            return Some(Wrapped {
                own: vec![name.clone()],
                inner: values.collect(),
                offset: words.len(),
                ..Wrapped::default()
            });
        }
        "python" | "pypy" => return python_module(words),
        // In `bash -o pipefail -ec 'LINE'` the line is the first word that is neither an option nor
        // an option's value. Without a `-c` before it, that word is a script file.
        program if is_shell(program) => {
            let is_value = |n: usize| {
                n > 0
                    && rest.get(n - 1).is_some_and(|before| {
                        before.text.ends_with(['o', 'O'])
                            && !before.text.starts_with("--")
                            && before.text.starts_with(['-', '+'])
                            || is_listed("--rcfile --init-file", &before.text)
                    })
            };
            let line = (0..rest.len()).find(|n| {
                !is_value(*n) && rest.get(*n).is_some_and(|word| !word.text.starts_with(['-', '+']))
            })?;
            let gives_line = |word: &Word| {
                word.text.starts_with('-')
                    && !word.text.starts_with("--")
                    && word.text.contains('c')
            };
            return rest
                .get(..line)?
                .iter()
                .any(gives_line)
                .then(|| Some(with(words.get(..=line)?, Inner::Line(rest.get(line)?.clone()))))?;
        }
        _ => {}
    }
    let spellings = BY_PROGRAM.get(name.program())?;
    spellings.iter().find_map(|(names, wrapper)| wrapper.unwrap(words, starts_with(words, names)?))
}

/// Each spelling of a wrapper, such as `uv run`, under its first word and in the order of [`WRAPPERS`].
static BY_PROGRAM: LazyLock<HashMap<&str, Vec<(&str, &Wrapper)>>> = LazyLock::new(|| {
    let mut by_program = HashMap::<_, Vec<_>>::new();
    for wrapper in WRAPPERS {
        for names in wrapper.names.split(',') {
            let program = names.split(' ').next().unwrap_or_default();
            by_program.entry(program).or_default().push((names, wrapper));
        }
    }
    by_program
});

/// Treats `python -m pytest` as a wrapper around the command `pytest`.
fn python_module(words: &[Word]) -> Option<Wrapped> {
    let mut at = 1;
    loop {
        let letters =
            words.get(at)?.text.strip_prefix('-').filter(|letters| !letters.is_empty())?;
        at += 1;
        let valued = letters.find(['m', 'c', 'W', 'X']).filter(|_| !letters.starts_with('-'));
        match valued.and_then(|valued| letters.get(valued..)?.split_at_checked(1)) {
            Some(("c", _)) => return None,
            Some(("m", name)) => {
                let own = vec![words.first()?.clone(), Word::new("-m"), Word::new("")];
                let attached = (!name.is_empty()).then(|| Word::new(name));
                let inner = attached.into_iter().chain(words.iter().skip(at).cloned()).collect();
                return Some(Wrapped {
                    own,
                    inner: vec![Inner::Command(inner)],
                    offset: at,
                    ..Wrapped::default()
                });
            }
            Some((_, "")) => at += 1,
            _ => {}
        }
    }
}

/// If the program is followed by the rest of `names`, such as `uv run`, the number of words up to and
/// including the last name. Options may stand between the names, so `uv --quiet run` gives 3.
fn starts_with(words: &[Word], names: &str) -> Option<usize> {
    let mut at = 1;
    let mut may_be_value = false;
    for name in names.split(' ').skip(1) {
        while words.get(at)?.text != name {
            let is_option = words.get(at)?.text.starts_with('-');
            if !is_option && !may_be_value {
                return None;
            }
            at += 1;
            may_be_value = is_option;
        }
        at += 1;
        may_be_value = false;
    }
    Some(at)
}

impl Wrapper {
    /// Reads this wrapper's options and operands from the word at index `at` on. The rest is the
    /// inner command.
    fn unwrap(&self, words: &[Word], mut at: usize) -> Option<Wrapped> {
        let program = words.first()?.program();
        let mut wrapped = Wrapped {
            in_same_shell: ["command", "builtin", "eval"].contains(&program),
            ..Wrapped::default()
        };
        let mut operands = self.operands;
        let mut placeholder = None;
        while let Some(word) = words.get(at) {
            at += 1;
            if word.text.starts_with('-') {
                let unknown_long =
                    word.text.len() > 2 && word.text.starts_with("--") && !word.text.contains('=');
                wrapped
                    .other_offsets
                    .extend([at].into_iter().chain(unknown_long.then_some(at + 1)));
                let Some((option, value)) = self.option(word, || {
                    at += 1;
                    words.get(at - 1).cloned()
                }) else {
                    continue;
                };
                match value {
                    _ if is_listed(self.runs_nothing, &option) => return None,
                    Some(folder) if is_listed(self.folder, &option) => {
                        wrapped.folder = Some(folder)
                    }
                    Some(line) if is_listed(self.line, &option) => {
                        // `env -S 'A=1 make' all` splits the string, reads its own options and
                        // variables from it, and appends the remaining words. So it is judged as
                        // the line `env A=1 make all`.
                        let again = if program == "env" { "env " } else { "" };
                        let rest = words.iter().skip(at).map(|word| format!(" {}", word.text));
                        wrapped.inner.push(Inner::Line(Word::new(format!(
                            "{again}{}{}",
                            line.text,
                            rest.collect::<String>()
                        ))));
                        return Some(Wrapped {
                            own: words.get(..1)?.into(),
                            offset: words.len(),
                            ..wrapped
                        });
                    }
                    value if option == "-I" || option == "-J" => placeholder = value,
                    _ => {}
                }
            } else if let Some((variable, _)) =
                word.text.split_once('=').filter(|_| ["env", "sudo"].contains(&program))
            {
                wrapped.variables.push(variable.into());
            } else if operands > 0 {
                operands -= 1;
            } else {
                at -= 1;
                break;
            }
        }
        let (own, inner) = words.split_at_checked(at).filter(|(_, inner)| !inner.is_empty())?;
        let mut inner = inner.to_vec();
        // These programs take further arguments from stdin. They put them in place of the
        // placeholder of `-I`, or else at the end.
        if ["xargs", "parallel"].contains(&program) {
            let placeholder = placeholder.map(|word| word.text).filter(|text| !text.is_empty());
            for word in &mut inner {
                word.text =
                    word.text.replace(placeholder.as_deref().unwrap_or("{}"), &UNKNOWN.to_string());
            }
            inner.extend(placeholder.is_none().then(Word::unknown));
        }
        let line = || Word::new(inner.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" "));
        wrapped.inner.push(if self.joins { Inner::Line(line()) } else { Inner::Command(inner) });
        // Leave out assignments such as `CI=1`, which would otherwise be judged as paths.
        let own = own.iter().enumerate().filter(|(n, word)| {
            *n == 0 || word.text.starts_with('-') || !word.text.contains('=') || word.splits
        });
        Some(Wrapped { own: own.map(|(_, word)| word.clone()).collect(), offset: at, ..wrapped })
    }

    /// The first option in `word` that this row lists, and its value. If the value is not attached,
    /// `next` is called to take the following word. `None` if the row lists no option in the word.
    fn option(
        &self,
        word: &Word,
        next: impl FnOnce() -> Option<Word>,
    ) -> Option<(String, Option<Word>)> {
        let known = || {
            [self.valued, self.folder, self.line, self.runs_nothing]
                .into_iter()
                .flat_map(str::split_whitespace)
        };
        let (option, attached) = if word.text.starts_with("--") {
            let (name, value) = word
                .text
                .split_once('=')
                .map_or((&*word.text, None), |(name, value)| (name, Some(value)));
            (known().find(|known| name.len() > 2 && known.starts_with(name))?, value)
        } else {
            word.text.char_indices().skip(1).find_map(|(at, letter)| {
                let option = known().find(|known| {
                    known.strip_prefix('-') == Some(letter.encode_utf8(&mut [0; 4]))
                })?;
                Some((
                    option,
                    word.text.get(at + letter.len_utf8()..).filter(|rest| !rest.is_empty()),
                ))
            })?
        };
        let value = attached
            .map(Word::new)
            .or_else(|| (!is_listed(self.runs_nothing, option)).then(next)?);
        Some((option.into(), value))
    }
}

/// The commands that `find -exec` or `fd -x` runs. `options` lists the options that start one. Each
/// `{}` becomes a path that is only known at run time.
fn find_exec_commands(words: &[Word], options: &str) -> Option<Wrapped> {
    let mut wrapped = Wrapped { offset: usize::MAX, ..Wrapped::default() };
    let mut words = words.iter();
    while let Some(word) = words.next() {
        wrapped.own.push(word.clone());
        // fd also accepts the option at the end of a cluster (`-Hx`), or with the program attached
        // (`--exec=rm`).
        let (option, attached) = word
            .text
            .split_once('=')
            .map_or((&*word.text, None), |(option, name)| (option, Some(Word::new(name))));
        let clustered = is_listed(options, "-x")
            && option.starts_with('-')
            && !option.starts_with("--")
            && option.ends_with(['x', 'X']);
        if is_listed(options, option) || clustered {
            // The command ends at `;`, or at a `+` that directly follows `{}`.
            let mut after_braces = false;
            let mut ends = |word: &&Word| {
                word.text == ";"
                    || std::mem::replace(&mut after_braces, word.text == "{}") && word.text == "+"
            };
            let command = words.by_ref().take_while(|word| !ends(word));
            let mut command: Vec<_> = command
                .map(|word| Word {
                    text: word.text.replace("{}", &UNKNOWN.to_string()),
                    ..word.clone()
                })
                .collect();
            command.splice(..0, attached);
            command.extend(is_listed(options, "-x").then(Word::unknown));
            wrapped.inner.push(Inner::Command(command));
            wrapped.folder = wrapped.folder.or(word.text.ends_with("dir").then(Word::unknown));
        }
    }
    (!wrapped.inner.is_empty()).then_some(wrapped)
}
