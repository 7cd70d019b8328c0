//! A connector's settings, which users write as the parameters of its URLs.

use std::borrow::Cow;
use std::fmt;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Endpoint, Fault, Result};

/// For a connector whose URLs have no parameters.
#[derive(Deserialize, JsonSchema)]
pub struct NoSettings {}

/// A setting that forms hide and logs never show.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "password", "writeOnly": true})
    }
}

pub(crate) fn schema<T: JsonSchema>() -> String {
    let generator = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    schema.insert("additionalProperties".into(), false.into());
    schema.to_value().to_string()
}

/// The host has checked them against the schema, so what fails here is a rule of the type's own.
pub(crate) fn read<T: DeserializeOwned>(endpoint: &Endpoint) -> Result<T> {
    let query = serde_urlencoded::to_string(&endpoint.parameters).expect("pairs of text");
    let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(Fault::bad_url)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, Deserialize, JsonSchema)]
    struct Settings {
        /// For the API.
        token: Secret,
        retries: Option<u8>,
    }

    #[test]
    fn a_secret_is_marked_in_the_schema_and_hidden_in_logs() {
        let schema: Value = serde_json::from_str(&schema::<Settings>()).unwrap();
        let token = json!({"type": "string", "format": "password", "writeOnly": true, "description": "For the API."});
        assert_eq!((&schema["properties"]["token"], &schema["required"]), (&token, &json!(["token"])));

        let parameters = vec![("token".into(), "a+b &=%".into()), ("retries".into(), "3".into())];
        let (scheme, host, port, user, password, path) = Default::default();
        let settings: Settings = read(&Endpoint { scheme, host, port, user, password, path, parameters }).unwrap();
        assert_eq!((settings.token.expose(), settings.retries), ("a+b &=%", Some(3)));
        assert!(!format!("{settings:?}").contains("a+b"));
    }
}
