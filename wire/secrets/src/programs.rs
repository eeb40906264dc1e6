//! The programs that take a password after an option of one letter, which says nothing by itself.

/// Each option, with the programs or subcommands whose password it takes.
const PASSWORD_OPTIONS: [(&str, &str); 4] = [
    (
        "-p",
        "mysql mysqldump mysqladmin mariadb mongo mongosh mongodump mongorestore sshpass 7z login",
    ),
    (
        "-P",
        "mosquitto_pub mosquitto_sub ipmitool sqlcmd zip unzip",
    ),
    ("-a", "redis-cli valkey-cli"),
    ("-w", "ldapsearch"),
];

/// The option that takes the password, if `word` names such a program.
pub fn password_option(word: &str) -> Option<&'static str> {
    let program = word.rsplit('/').next()?;
    let mut rows = PASSWORD_OPTIONS.iter();
    let (option, _) = rows.find(|(_, programs)| programs.split(' ').any(|name| name == program))?;
    Some(option)
}
