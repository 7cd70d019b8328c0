//! A connector's settings as its JSON Schema gives them, and the check of a URL's parameters against them.
//!
//! A parameter is text, so only a flat schema has a meaning here: `type`, `enum` or `const`, `minimum`, `maximum` and
//! `required`, also inside `oneOf` and `anyOf`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::spec::shown_name;
use crate::status::Fault;

pub struct Form(pub Vec<Setting>);

/// A parameter of a connector's URLs.
#[derive(Serialize, ToSchema)]
pub struct Setting {
    pub name: String,
    pub description: String,
    pub kind: Kind,
    pub default: Option<String>,
    pub is_required: bool,
    pub is_secret: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Kind {
    Text,
    Flag,
    Number { is_whole: bool, least: Option<f64>, most: Option<f64> },
    Choice { choices: Vec<String> },
}

impl Form {
    pub fn of(schema: &Value) -> Result<Form, String> {
        if !schema.is_object() {
            return Err("its settings schema is no JSON object".to_owned());
        }
        let setting = |(name, property): (&String, &Value)| {
            let forms = alternatives(property);
            let kind = kind(&forms).ok_or_else(|| {
                format!("its setting `{name:.80}` is not text, a number, a boolean or a choice, and so fits in no URL")
            })?;
            if name == "password" {
                return Err("it has a setting named `password`, which is the endpoint's own".to_owned());
            }
            let is_secret = forms.iter().any(|form| form["writeOnly"] == true);
            Ok(Setting {
                name: name.clone(),
                description: property["description"].as_str().unwrap_or_default().to_owned(),
                kind,
                default: plain(&property["default"]),
                is_required: list(&schema["required"]).iter().any(|required| required == name),
                is_secret,
            })
        };
        schema["properties"].as_object().into_iter().flatten().map(setting).collect::<Result<_, _>>().map(Form)
    }

    /// Gives each parameter once, with its last value as the schema spells it.
    pub fn read(&self, parameters: &[(String, String)]) -> Result<Vec<(String, String)>, Fault> {
        let mut read = BTreeMap::new();
        for (name, value) in parameters {
            let setting = self.0.iter().find(|setting| setting.name == *name).ok_or_else(|| self.unknown(name))?;
            let value = setting.kind.read(value).ok_or_else(|| bad_url(format!("{name} must be {}", setting.kind)))?;
            read.insert(name.clone(), value);
        }
        match self.0.iter().find(|setting| setting.is_required && !read.contains_key(&setting.name)) {
            Some(Setting { name, description, .. }) => Err(bad_url(format!("it lacks the parameter {name}"))
                .with_advice(format!("Add {name}=VALUE after a `?` or an `&`. {description}").trim_end())),
            None => Ok(read.into_iter().collect()),
        }
    }

    pub fn is_secret(&self, name: &str) -> bool {
        self.0.iter().any(|setting| setting.is_secret && setting.name == name)
    }

    fn unknown(&self, name: &str) -> Fault {
        let names: Vec<_> = self.0.iter().map(|setting| setting.name.as_str()).collect();
        bad_url(format!("`{}` is not a known parameter", shown_name(name))).with_advice(match &names[..] {
            [] => "It takes none. Write a `?` in a path as %3F.".to_owned(),
            _ => format!("The parameters are {}.", names.join(", ")),
        })
    }
}

impl Kind {
    fn read(&self, text: &str) -> Option<String> {
        // Manuals write one choice as VERIFY_CA, verify-ca or VerifyCa.
        let loosely = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        match self {
            Kind::Text => Some(text.to_owned()),
            Kind::Flag => match text.to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Some(true.to_string()),
                "false" | "no" | "off" | "0" => Some(false.to_string()),
                _ => None,
            },
            Kind::Number { is_whole, least, most } => {
                let range = least.unwrap_or(f64::MIN)..=most.unwrap_or(f64::MAX);
                let fits = range.contains(&text.parse().ok()?) && (!is_whole || text.parse::<i128>().is_ok());
                fits.then(|| text.to_owned())
            }
            Kind::Choice { choices } => {
                let exact = choices.iter().find(|choice| *choice == text);
                exact.or_else(|| choices.iter().find(|choice| loosely(choice) == loosely(text))).cloned()
            }
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Kind::Text => f.write_str("text"),
            Kind::Flag => f.write_str("true or false"),
            Kind::Choice { choices } => write!(f, "one of {}", choices.join(", ")),
            Kind::Number { is_whole, least, most } => {
                f.write_str(if *is_whole { "a whole number" } else { "a number" })?;
                least.iter().try_for_each(|least| write!(f, " from {least}"))?;
                most.iter().try_for_each(|most| write!(f, " up to {most}"))
            }
        }
    }
}

/// The property itself, and all that it may be instead.
fn alternatives(property: &Value) -> Vec<&Value> {
    let others = ["oneOf", "anyOf"].into_iter().flat_map(|key| list(&property[key])).flat_map(alternatives);
    [property].into_iter().chain(others).collect()
}

fn kind(forms: &[&Value]) -> Option<Kind> {
    let choices: Vec<_> =
        forms.iter().flat_map(|form| list(&form["enum"]).iter().chain([&form["const"]])).filter_map(plain).collect();
    if !choices.is_empty() {
        return Some(Kind::Choice { choices });
    }
    let types = forms.iter().flat_map(|form| list(&form["type"]).iter().chain([&form["type"]]));
    let bound = |key: &str| forms.iter().find_map(|form| form[key].as_f64());
    match types.filter_map(Value::as_str).find(|name| *name != "null")? {
        "string" => Some(Kind::Text),
        "boolean" => Some(Kind::Flag),
        name @ ("integer" | "number") => {
            Some(Kind::Number { is_whole: name == "integer", least: bound("minimum"), most: bound("maximum") })
        }
        _ => None,
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn plain(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn bad_url(why: String) -> Fault {
    Fault::needs_operator("bad-url", format!("the URL cannot be used: {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(query: &str) -> Result<String, String> {
        let schema = json!({"required": ["token"], "properties": {
            "token": {"type": "string", "writeOnly": true},
            "mode": {"anyOf": [{"oneOf": [{"const": "verify_ca"}, {"enum": ["off"]}]}, {"type": "null"}]},
            "tries": {"type": ["integer", "null"], "minimum": 0, "maximum": 9},
            "fast": {"type": "boolean"},
        }});
        let pairs = query.split('&').map(|pair| pair.split_once('=').map(|(a, b)| (a.into(), b.into())).unwrap());
        let read = Form::of(&schema).unwrap().read(&pairs.collect::<Vec<_>>()).map_err(|fault| fault.to_string())?;
        Ok(read.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&"))
    }

    #[test]
    fn values_as_people_type_them_get_the_schemas_spelling() {
        let typed = "token=A&mode=VERIFY-CA&fast=Yes&tries=1&tries=2";
        assert_eq!(read(typed).unwrap(), "fast=true&mode=verify_ca&token=A&tries=2");
    }

    #[test]
    fn a_wrong_parameter_is_named_and_its_value_is_not() {
        for (query, words) in [
            ("fast=1", "lacks the parameter token"),
            ("tokn=hunter2", "fast, mode, token, tries"),
            ("mode=hunter2", "mode must be one of verify_ca, off"),
            ("tries=10", "a whole number from 0 up to 9"),
            ("tries=1.5", "a whole number"),
            ("tries=NaN", "a whole number"),
            ("fast=hunter2", "true or false"),
        ] {
            let message = read(query).unwrap_err();
            assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn a_nested_setting_is_refused() {
        assert!(Form::of(&json!({"properties": {"hosts": {"type": "array"}}})).err().unwrap().contains("`hosts`"));
    }
}
