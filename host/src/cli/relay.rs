//! The commands for pairings.

use std::num::NonZeroU16;

use clap::Subcommand;
use sqlflow_control::api::admin::{Bandwidth, PairRequest, PairingInfo, PairingState};
use sqlflow_control::spec::SizeError;

use super::output::{Details, show, table};
use super::remote::Remote;

#[derive(Subcommand)]
pub enum RelayCommand {
    /// Pin the keys that two agents have now, and prove that the first can dial the second
    Pair {
        /// The agent near the source, which dials
        capture: String,
        /// The agent near the target, which listens
        apply: String,
        /// A name or address to dial before those that the apply agent reports
        #[arg(long)]
        host: Option<String>,
        /// The port that the apply agent listens on [default: its present one, or Relay:ListenPort, or 7420]
        #[arg(long)]
        port: Option<NonZeroU16>,
        /// The port to dial, where that is forwarded to --port
        #[arg(long)]
        dial_port: Option<NonZeroU16>,
        /// A cap that the pairing's pipelines share, such as 50Mbit/s, or `none` [default: the present one, or none]
        #[arg(long, value_name = "RATE", value_parser = bandwidth)]
        bandwidth: Option<Bandwidth>,
        /// Do not dial yet
        #[arg(long)]
        skip_verify: bool,
    },
    /// Dial again, with the keys that are pinned
    Verify {
        /// The agent near the source, which dials
        capture: String,
        /// The agent near the target, which listens
        apply: String,
    },
    /// Show a pairing's state, candidates and firewall rule, also before it is made
    Show {
        /// The agent near the source, which dials
        capture: String,
        /// The agent near the target, which listens
        apply: String,
    },
    /// Remove a pairing that no pipeline uses
    Unpair {
        /// The agent near the source, which dials
        capture: String,
        /// The agent near the target, which listens
        apply: String,
    },
    /// List the pairings
    List,
}

fn bandwidth(text: &str) -> Result<Bandwidth, SizeError> {
    if text == "none" { Ok(Bandwidth::Unlimited) } else { text.parse().map(Bandwidth::Capped) }
}

pub async fn run(remote: Remote<RelayCommand>) -> anyhow::Result<()> {
    let (client, json) = remote.access.open()?;
    match remote.command {
        RelayCommand::Pair { capture, apply, host, port, dial_port, bandwidth, skip_verify } => {
            let pairing =
                client.pair(&capture, &apply, &PairRequest { host, port, dial_port, bandwidth, skip_verify }).await?;
            if skip_verify { show(json, &pairing, details) } else { require_verified(json, pairing) }
        }
        RelayCommand::Verify { capture, apply } => {
            require_verified(json, client.verify_pairing(&capture, &apply).await?)
        }
        RelayCommand::Show { capture, apply } => show(json, &client.pairing(&capture, &apply).await?, details),
        RelayCommand::Unpair { capture, apply } => show(json, &client.unpair(&capture, &apply).await?, |_| {
            vec![format!("{capture} is not paired with {apply}.")]
        }),
        RelayCommand::List => show(json, &client.pairings().await?, |pairings| {
            let rows = pairings.iter().map(|it| {
                let pipelines: Vec<_> = it.pipelines.iter().map(|name| name.as_str()).collect();
                let cap = it.bandwidth.map_or("none".into(), |rate| rate.to_string());
                [
                    it.capture.clone(),
                    it.apply.clone(),
                    it.state.to_string(),
                    endpoint(it).unwrap_or_default(),
                    cap,
                    pipelines.join(", "),
                ]
            });
            table(["CAPTURE", "APPLY", "STATE", "ENDPOINT", "CAP", "PIPELINES"], rows)
        }),
    }
}

fn require_verified(json: bool, pairing: PairingInfo) -> anyhow::Result<()> {
    let PairingInfo { capture, apply, state, .. } = &pairing;
    show(json, &pairing, |_| {
        let Some(endpoint) = endpoint(&pairing).filter(|_| *state == PairingState::Verified) else { return Vec::new() };
        let cap = pairing.bandwidth.map_or(String::new(), |rate| format!(", at up to {rate}"));
        let own_host = pairing.dials.iter().find(|dial| Some(&dial.host) == pairing.host.as_ref());
        let passed_over =
            own_host.and_then(|dial| dial.failure.as_ref()).map(|it| format!("The relay host failed: {}", it.message));
        passed_over.into_iter().chain([format!("Verified: {capture} reaches {apply} at {endpoint}{cap}.")]).collect()
    })?;
    match pairing.failure {
        Some(fault) => Err(fault.into()),
        None if *state == PairingState::Verified => Ok(()),
        None => anyhow::bail!("another command has come between, and the pairing is {state}"),
    }
}

fn endpoint(pairing: &PairingInfo) -> Option<String> {
    pairing.endpoint.as_ref().map(|host| format!("{host} port {}", pairing.dial_port))
}

fn details(pairing: &PairingInfo) -> Vec<String> {
    let mut details = Details::default();
    details.one("Pairing", format!("{} to {}", pairing.capture, pairing.apply));
    details.one("State", pairing.state);
    details.line("Failure", [pairing.failure.as_ref().map(ToString::to_string)]);
    details.line("Endpoint", [endpoint(pairing), pairing.bandwidth.map(|rate| format!("at up to {rate}"))]);
    for host in &pairing.candidates {
        let dial = pairing.dials.iter().find(|dial| dial.host == *host);
        let answer = dial.filter(|dial| dial.has_answered).map(|_| "answered".to_owned());
        let failure = dial.and_then(|dial| dial.failure.as_ref()).map(|fault| format!("failed at {}", fault.code));
        details.line("Candidate", [Some(format!("{host} port {}", pairing.dial_port)), answer, failure]);
    }
    details.one("Firewall", &pairing.firewall.text);
    details.line("Capture key", [pairing.pins.map(|pins| pins.capture.into())]);
    details.line("Apply key", [pairing.pins.map(|pins| pins.apply.into())]);
    details.line("Pipelines", pairing.pipelines.iter().map(|name| Some(name.to_string())));
    details.0
}
