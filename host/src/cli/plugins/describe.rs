//! A plugin, for people.

use sqlflow_control::plugin::{Digest, Form, Manifest, Setting};

use crate::cli::output::Details;

pub fn manifest(manifest: &Manifest, digest: Option<Digest>) -> Details {
    let mut details = Details::default();
    details.one("Connector", manifest.label());
    details.one("Digest", digest.map_or("none, since it is built in".to_owned(), |digest| digest.to_string()));
    details.one("Interface", format!("sqlflow:connector@{}", manifest.interface));
    let modes: Vec<_> = manifest.capture_modes.iter().map(ToString::to_string).collect();
    let source = (!modes.is_empty()).then(|| format!("source (capture: {})", modes.join(", ")));
    details.line("Roles", [source, manifest.is_target.then(|| "target".to_owned())]);
    details.line("Schemes", manifest.schemes.iter().map(|scheme| Some(format!("{}:", scheme.name))));
    details.one("Example", one_line(&manifest.example_url));
    let asked: Vec<_> = manifest.capabilities.iter().map(|it| format!("{it}: to {}", it.meaning())).collect();
    details.one("Asks for", if asked.is_empty() { "nothing".to_owned() } else { asked.join("\n") });
    let settings = Form::of(&manifest.settings_schema).map_or(Vec::new(), |form| form.0.iter().map(setting).collect());
    details.one("Settings", if settings.is_empty() { "none".to_owned() } else { settings.join("\n") });
    details
}

fn setting(Setting { name, description, kind, default, is_required, is_secret }: &Setting) -> String {
    let facts = [
        Some(kind.to_string()),
        is_required.then(|| "required".to_owned()),
        is_secret.then(|| "secret".to_owned()),
        default.as_ref().map(|default| format!("default {default}")),
    ];
    one_line(&format!("{name} ({}) {description}", facts.into_iter().flatten().collect::<Vec<_>>().join("; ")))
}

/// A plugin's own words must not pass for other lines.
fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
