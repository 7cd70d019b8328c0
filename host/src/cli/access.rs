//! The commands for users, tokens and the audit log.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use clap::{Args, Subcommand, ValueEnum};
use sqlflow_control::api::admin::{self, ApiTokenRequest, Login, PasswordChange, UserInfo, UserRequest};
use sqlflow_control::client::Client;
use sqlflow_control::context::Context;
use sqlflow_control::status::Fault;
use sqlflow_control::tls::CaPin;
use sqlflow_control::token::Token;

use super::output::{print, show, table};
use super::remote::{Access, PageArguments, Remote};

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Admin,
    ReadOnly,
}

impl From<Role> for admin::Role {
    fn from(role: Role) -> admin::Role {
        match role {
            Role::Admin => admin::Role::Admin,
            Role::ReadOnly => admin::Role::ReadOnly,
        }
    }
}

#[derive(Args)]
pub struct LoginArguments {
    /// The password is asked for, or read from standard input
    user: String,
    /// The control plane, as https://HOST:PORT; several are separated by commas
    #[arg(long, value_name = "URL")]
    control: String,
    /// The ca.pem from the control plane's state folder
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// The context to write, for SQLFLOW_CONTEXT
    #[arg(long, value_name = "FILE")]
    save: PathBuf,
}

#[derive(Subcommand)]
pub enum UsersCommand {
    /// Add a user. The password is asked for, or read from standard input
    Add {
        /// The user's name
        name: String,
        /// What the user may do
        #[arg(long)]
        role: Role,
    },
    /// List the users
    List,
    /// Change a user's role
    Role {
        /// The user's name
        name: String,
        /// What the user may do
        role: Role,
    },
    /// Set a user's password. With no name, change your own: the old one is read first
    Password {
        /// The user's name
        name: Option<String>,
    },
    /// Remove a user
    Remove {
        /// The user's name
        name: String,
    },
}

#[derive(Subcommand)]
pub enum TokensCommand {
    /// Make an API token, and print it
    Create {
        /// The token's name
        name: String,
        /// What it may do
        #[arg(long)]
        role: Role,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "TIME")]
        valid_for: Option<humantime::Duration>,
        /// Write it as a context, for SQLFLOW_CONTEXT, in place of printing it
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
    /// List the API tokens
    List,
    /// Revoke an API token
    Revoke {
        /// The token's name
        name: String,
    },
}

#[derive(Args)]
pub struct AuditArguments {
    #[command(flatten)]
    page: PageArguments,
    #[command(flatten)]
    access: Access,
}

pub async fn log_in(LoginArguments { user, control, ca, save }: LoginArguments) -> anyhow::Result<()> {
    let ca = fs::read_to_string(&ca).with_context(|| format!("cannot read {}", ca.display()))?;
    let client = Client::new(&control, CaPin::of_pem(&ca).context("--ca is not a certificate")?, None)?;
    require_replaceable(&save)?;
    let session = client.log_in(&Login { user: user.clone(), password: read_password("Password: ")? }).await?;
    Context::new(control, Token(session.token), ca).write(&save)?;
    Ok(print(format_args!("Logged in as {user} for 12 hours. Set SQLFLOW_CONTEXT={}", save.display()))?)
}

pub async fn log_out(access: Access) -> anyhow::Result<()> {
    let (client, json) = access.open()?;
    show(json, &client.log_out().await?, |()| vec!["Logged out.".to_owned()])
}

pub async fn users(remote: Remote<UsersCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    let (name, request) = match remote.command {
        UsersCommand::Add { name, role } => {
            ensure!(
                client.users().await?.iter().all(|user| user.name != name),
                Fault::needs_operator("name-taken", format!("there is already a user named {name}"))
            );
            (name, UserRequest { role: Some(role.into()), password: Some(read_new_password()?) })
        }
        UsersCommand::Role { name, role } => (name, UserRequest { role: Some(role.into()), password: None }),
        UsersCommand::Password { name: Some(name) } => {
            (name, UserRequest { role: None, password: Some(read_new_password()?) })
        }
        UsersCommand::Password { name: None } => {
            let change =
                PasswordChange { old_password: read_password("Old password: ")?, new_password: read_new_password()? };
            return show(json, &client.change_password(&change).await?, |()| vec!["Changed. Log in again.".to_owned()]);
        }
        UsersCommand::Remove { name } => {
            return show(json, &client.remove_user(&name).await?, |()| vec![format!("User {name} is removed.")]);
        }
        UsersCommand::List => {
            let row = |UserInfo { name, role }: &UserInfo| [name.clone(), role.to_string()];
            return show(json, &client.users().await?, |users| table(["NAME", "ROLE"], users.iter().map(row)));
        }
    };
    show(json, &client.set_user(&name, &request).await?, |user| {
        vec![format!("User {name} is saved, as {}.", user.role)]
    })
}

pub async fn tokens(remote: Remote<TokensCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    match remote.command {
        TokensCommand::Create { name, role, valid_for, save } => {
            save.iter().try_for_each(|path| require_replaceable(path))?;
            let request = ApiTokenRequest { role: role.into(), valid_seconds: valid_for.map(|time| time.as_secs()) };
            let issued = client.create_api_token(&name, &request).await?;
            let Some(path) = save else { return show(json, &issued, |issued| vec![issued.token.clone()]) };
            let Context { address, ca, .. } = remote.access.context()?;
            Context::new(address, Token(issued.token), ca).write(&path)?;
            show(json, &path, |path| vec![format!("Token {name} is in {}.", path.display())])
        }
        TokensCommand::List => show(json, &client.api_tokens().await?, |tokens| {
            let expiry = |token: &admin::ApiTokenInfo| token.expires_at.map_or("never".into(), |at| at.to_string());
            let rows =
                tokens.iter().map(|it| [it.name.clone(), it.role.to_string(), it.created_at.to_string(), expiry(it)]);
            table(["NAME", "ROLE", "CREATED", "EXPIRES"], rows)
        }),
        TokensCommand::Revoke { name } => {
            show(json, &client.revoke_api_token(&name).await?, |()| vec![format!("Token {name} is revoked.")])
        }
    }
}

pub async fn audit(AuditArguments { page, access }: AuditArguments) -> anyhow::Result<()> {
    let (client, json) = access.open()?;
    show(json, &client.audit(page.into()).await?, |entries| {
        let rows = entries
            .iter()
            .cloned()
            .map(|it| [it.at.to_string(), it.actor, it.address, it.action, it.outcome.unwrap_or("unfinished".into())]);
        table(["TIME", "WHO", "FROM", "ACTION", "OUTCOME"], rows)
    })
}

/// A slip of the hand must not overwrite another kind of file.
fn require_replaceable(path: &Path) -> anyhow::Result<()> {
    ensure!(!path.exists() || Context::read(path).is_ok(), "{} exists and is not a context", path.display());
    Ok(())
}

fn read_password(prompt: &str) -> anyhow::Result<String> {
    if io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password(prompt)?);
    }
    let line = io::stdin().lines().next().context("give the password on standard input")?;
    Ok(line.context("cannot read the password")?.trim_start_matches('\u{feff}').to_owned())
}

fn read_new_password() -> anyhow::Result<String> {
    let password = read_password("New password: ")?;
    ensure!(!io::stdin().is_terminal() || read_password("Once more: ")? == password, "the two passwords differ");
    Ok(password)
}
