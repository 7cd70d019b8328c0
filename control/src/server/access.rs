//! Users, their sessions, and API tokens.

use std::net::IpAddr;
use std::time::Duration;

use super::plane::Plane;
use super::records::{Grant, User};
use super::store::State;
use crate::api::admin::{
    ApiTokenInfo, ApiTokenRequest, Caller, IssuedToken, Login, PasswordChange, UserInfo, UserRequest,
};
use crate::spec::{check_name, check_user_name, shown_name};
use crate::status::Fault;
use crate::time::Timestamp;
use crate::token::Token;

const SESSION_LENGTH: Duration = Duration::from_hours(12);
const MAX_SESSIONS: usize = 100;
const MAX_TOKEN_SECONDS: u64 = 3650 * 24 * 3600;

impl Plane {
    pub async fn log_in(&self, address: IpAddr, Login { user, password }: Login) -> Result<IssuedToken, Fault> {
        let known_hash = |state: &State| state.users.get(&user).map(|user| user.password_hash.clone());
        let checked_hash = known_hash(&self.store.state());
        self.passwords.check(address, &user, password, checked_hash.clone()).await?;
        let (token, created_at) = (Token::generate(), Timestamp::now());
        let session =
            Grant { name: user.clone(), role: None, created_at, expires_at: Some(created_at + SESSION_LENGTH) };
        let open = |state: &mut State| {
            if known_hash(state) != checked_hash {
                return Err(Fault::needs_operator("bad-login", "the password has just been changed"));
            }
            let sessions: Vec<_> = state.grants.iter().filter(|(_, grant)| grant.is_session_of(&user)).collect();
            let oldest = sessions.iter().min_by_key(|(_, grant)| grant.created_at).map(|(hash, _)| (*hash).to_owned());
            if let Some(oldest) = oldest.filter(|_| sessions.len() >= MAX_SESSIONS) {
                state.grants.remove(&oldest);
            }
            state.grants.insert(token.hash(), session.clone());
            Ok(())
        };
        self.store.edit(open).await?;
        Ok(IssuedToken { token: token.0, expires_at: session.expires_at })
    }

    pub async fn log_out(&self, caller: &Caller, token: &Token) -> Result<(), Fault> {
        require_user(caller)?;
        self.store.edit(|state| Ok(state.grants.remove(&token.hash()))).await.map(drop)
    }

    pub async fn change_password(&self, address: IpAddr, caller: &Caller, change: PasswordChange) -> Result<(), Fault> {
        require_user(caller)?;
        let known_hash = self.store.state().users.get(&caller.name).map(|user| user.password_hash.clone());
        self.passwords.check(address, &caller.name, change.old_password, known_hash).await?;
        self.set_user(&caller.name, UserRequest { role: None, password: Some(change.new_password) }).await.map(drop)
    }

    pub fn users(&self) -> Vec<UserInfo> {
        self.store
            .state()
            .users
            .iter()
            .map(|(name, user)| UserInfo { name: name.to_owned(), role: user.role })
            .collect()
    }

    /// A new password ends the user's sessions.
    pub async fn set_user(&self, name: &str, UserRequest { role, password }: UserRequest) -> Result<UserInfo, Fault> {
        check_user_name(name)
            .map_err(|error| Fault::bad_request(format!("{error}; a user's may also have `@` and `+`")))?;
        let new_hash = match password {
            Some(password) => Some(self.passwords.hash(password).await?),
            None => None,
        };
        let set = |state: &mut State| {
            let (old_role, old_hash) = state.users.get(name).map(|it| (it.role, it.password_hash.clone())).unzip();
            let (role, password_hash) = role
                .or(old_role)
                .zip(new_hash.clone().or(old_hash))
                .ok_or_else(|| no_such("user", name).with_advice("A new user needs a role and a password."))?;
            state.grants.retain(|grant| new_hash.is_none() || !grant.is_session_of(name));
            state.users.insert(name, User { role, password_hash });
            Ok(UserInfo { name: name.to_owned(), role })
        };
        self.store.edit(set).await
    }

    pub async fn remove_user(&self, name: &str) -> Result<(), Fault> {
        let remove = |state: &mut State| {
            state.grants.retain(|grant| !grant.is_session_of(name));
            state.users.remove(name).map(drop).ok_or_else(|| no_such("user", name))
        };
        self.store.edit(remove).await
    }

    pub fn api_tokens(&self) -> Vec<ApiTokenInfo> {
        let describe = |Grant { name, role, created_at, expires_at }| {
            Some(ApiTokenInfo { name, role: role?, created_at, expires_at })
        };
        let mut tokens: Vec<_> = self.store.state().grants.values().cloned().filter_map(describe).collect();
        tokens.sort_by(|one, other| one.name.cmp(&other.name));
        tokens
    }

    pub async fn create_api_token(&self, name: &str, request: ApiTokenRequest) -> Result<IssuedToken, Fault> {
        check_name(name).map_err(Fault::bad_request)?;
        if request.valid_seconds.is_some_and(|seconds| !(1..=MAX_TOKEN_SECONDS).contains(&seconds)) {
            return Err(Fault::bad_request("a token lasts from 1 second to 10 years, or without end"));
        }
        let (token, created_at) = (Token::generate(), Timestamp::now());
        let expires_at = request.valid_seconds.map(|seconds| created_at + Duration::from_secs(seconds));
        let create = |state: &mut State| {
            if state.grants.values().any(|grant| grant.is_api_token(name)) {
                return Err(Fault::needs_operator("name-taken", format!("there is already a token named {name}"))
                    .with_advice("Give another name, or revoke that one."));
            }
            state.grants.insert(
                token.hash(),
                Grant { name: name.to_owned(), role: Some(request.role), created_at, expires_at },
            );
            Ok(())
        };
        self.store.edit(create).await?;
        Ok(IssuedToken { token: token.0, expires_at })
    }

    pub async fn revoke_api_token(&self, name: &str) -> Result<(), Fault> {
        let revoke = |state: &mut State| {
            state.grants.values().find(|grant| grant.is_api_token(name)).ok_or_else(|| no_such("token", name))?;
            state.grants.retain(|grant| !grant.is_api_token(name));
            Ok(())
        };
        self.store.edit(revoke).await
    }
}

impl State {
    pub fn caller(&self, token: &Token) -> Option<Caller> {
        let Grant { name, role, .. } = self.grants.get(&token.hash()).filter(|grant| !grant.has_expired())?;
        let is_user = role.is_none();
        Some(Caller { name: name.clone(), is_user, role: role.or_else(|| Some(self.users.get(name)?.role))? })
    }

    pub fn drop_expired_tokens(&mut self) {
        self.grants.retain(|grant| !grant.has_expired());
        self.join_tokens.retain(|expires_at| !expires_at.has_passed());
    }
}

impl Grant {
    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(Timestamp::has_passed)
    }

    fn is_session_of(&self, user: &str) -> bool {
        self.role.is_none() && self.name == user
    }

    fn is_api_token(&self, name: &str) -> bool {
        self.role.is_some() && self.name == name
    }
}

fn require_user(caller: &Caller) -> Result<(), Fault> {
    if caller.is_user { Ok(()) } else { Err(Fault::bad_request("this is an API token, and no user's session")) }
}

pub fn no_such(kind: &str, name: &str) -> Fault {
    Fault::needs_operator(&format!("no-such-{kind}"), format!("there is no {kind} named {}", shown_name(name)))
}
