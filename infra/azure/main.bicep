metadata description = 'tablecron on Container Apps: one scheduler, and workers that scale on the queue.'

import { inEveryAccount } from 'accounts.bicep'
import { azureQueueNames } from 'queues.bicep'

@description('A container registry in this resource group.')
param registryName string

@description('Your image in that registry, such as tasks:1.')
param image string

@description('Begins the name of each resource: lower-case letters and digits.')
@minLength(3)
@maxLength(11)
param name string = 'tablecron'

param location string = resourceGroup().location

@description('Standard_ZRS outlasts the loss of a zone, in regions that have zones.')
param storageSku string = 'Standard_LRS'

@description('Storage accounts, home included. Run the output `addAccounts` after raising it.')
@minValue(1)
@maxValue(16)
param accountCount int = 1

@description('Begins the name of every table, queue and container.')
param namespace string = 'tablecron'

@description('The queues that the workers take runs from.')
@minLength(1)
param queues string[] = ['default']

@description('What `tablecron scale --queue-width` was last given.')
@minValue(1)
@maxValue(16)
param queueWidth int = 1

@description('Messages in one Azure queue, hidden ones included, for which one worker is started.')
@minValue(1)
param alarmsPerWorker int = 128

@minValue(0)
param minWorkers int = 1

@minValue(1)
param maxWorkers int = 10

@description('How long running tasks get when a replica is stopped.')
@minValue(0)
@maxValue(585)
param shutdownGraceSeconds int = 25

@description('More environment variables for every node, such as { TABLECRON_CONCURRENCY: \'8\' }.')
param settings { *: string } = {}

@description('Scrape /metrics into Application Insights, with a collector beside each node.')
param metrics bool = false

var httpPort = 9090
var identityName = '${name}-nodes'
var identityId = resourceId('Microsoft.ManagedIdentity/userAssignedIdentities', identityName)
var acrPull = '7f951dda-4ed3-4680-a7ca-43fe172d538d'

// The scheduler never scales to zero: nothing else would send the messages that wake the workers.
var roles = [
  { name: 'scheduler', args: [], cpu: '0.25', memory: '0.5Gi', min: 1, max: 1, scaleOn: [] }
  {
    name: 'worker'
    args: map(queues, queue => '--queue=${queue}')
    cpu: '0.5'
    memory: '1Gi'
    min: minWorkers
    max: maxWorkers
    scaleOn: azureQueueNames(namespace, queues, queueWidth)
  }
]

module storage 'storage.bicep' = {
  name: '${name}-storage'
  params: { name: name, identityName: identityName, location: location, sku: storageSku, accountCount: accountCount }
}

resource registry 'Microsoft.ContainerRegistry/registries@2023-07-01' existing = {
  name: registryName
}

// Images are pulled as a second identity, so that the nodes' own has the three data roles and no more.
resource puller 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-pull'
  location: location
}

resource pullGrant 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(registry.id, puller.id, acrPull)
  scope: registry
  properties: {
    principalId: puller.properties.principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', acrPull)
  }
}

resource logs 'Microsoft.OperationalInsights/workspaces@2023-09-01' = {
  name: '${name}-logs'
  location: location
  properties: { sku: { name: 'PerGB2018' }, retentionInDays: 30 }
}

resource apps 'Microsoft.App/managedEnvironments@2024-03-01' = {
  name: '${name}-apps'
  location: location
  // Through Azure Monitor, since sending straight to the workspace would store its key.
  properties: { appLogsConfiguration: { destination: 'azure-monitor' } }
}

resource logRoute 'Microsoft.Insights/diagnosticSettings@2021-05-01-preview' = {
  name: 'logs'
  scope: apps
  properties: {
    workspaceId: logs.id
    logs: [{ categoryGroup: 'allLogs', enabled: true }]
  }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = if (metrics) {
  name: '${name}-metrics'
  location: location
  kind: 'other'
  properties: { Application_Type: 'other', WorkspaceResourceId: logs.id }
}

func collector(insightsAddress string) object => {
  name: 'collector'
  image: 'otel/opentelemetry-collector-contrib:0.122.0'
  args: ['--config=env:COLLECTOR_CONFIG']
  resources: { cpu: json('0.25'), memory: '0.5Gi' }
  env: [
    { name: 'COLLECTOR_CONFIG', value: loadTextContent('collector.yml') }
    { name: 'INSIGHTS', value: insightsAddress }
  ]
}

// The first stable version in which a scale rule signs in without a key. An older Bicep has no types
// for it, so tests/infra also compiles this file against the preview that came before.
#disable-next-line BCP081
resource nodes 'Microsoft.App/containerApps@2025-01-01' = [
  for role in roles: {
    name: '${name}-${role.name}'
    location: location
    dependsOn: [pullGrant]
    identity: {
      type: 'UserAssigned'
      userAssignedIdentities: {
        '${identityId}': {}
        '${puller.id}': {}
      }
    }
    properties: {
      environmentId: apps.id
      configuration: {
        activeRevisionsMode: 'Single'
        identitySettings: [{ identity: puller.id, lifecycle: 'None' }] // Tasks cannot use it.
        registries: [{ server: registry.properties.loginServer, identity: puller.id }]
      }
      template: {
        // The shutdown grace, 10 s for the node to exit, and a margin.
        terminationGracePeriodSeconds: shutdownGraceSeconds + 15
        containers: [
          {
            name: role.name
            image: '${registry.properties.loginServer}/${image}'
            args: concat([role.name], role.args)
            resources: { cpu: json(role.cpu), memory: role.memory }
            env: concat(map(items(settings), each => { name: each.key, value: each.value }), [
              { name: 'AZURE_CLIENT_ID', value: storage.outputs.clientId }
              { name: 'AZURE_TOKEN_CREDENTIALS', value: 'ManagedIdentityCredential' }
              { name: 'TABLECRON_ACCOUNT', value: storage.outputs.account }
              { name: 'TABLECRON_TABLE_ENDPOINT', value: storage.outputs.endpoints.table }
              { name: 'TABLECRON_QUEUE_ENDPOINT', value: storage.outputs.endpoints.queue }
              { name: 'TABLECRON_BLOB_ENDPOINT', value: storage.outputs.endpoints.blob }
              { name: 'TABLECRON_NAMESPACE', value: namespace }
              { name: 'TABLECRON_SHUTDOWN_GRACE', value: '${shutdownGraceSeconds}s' }
            ])
            // No readiness probe: Container Apps restarts a replica that fails one, and /readyz fails
            // whenever storage is away.
            probes: [
              { type: 'Startup', httpGet: { path: '/healthz', port: httpPort }, periodSeconds: 10, failureThreshold: 10 }
              { type: 'Liveness', httpGet: { path: '/healthz', port: httpPort }, periodSeconds: 15, timeoutSeconds: 5 }
            ]
          }
          ...(metrics ? [collector(insights!.properties.ConnectionString)] : [])
        ]
        scale: {
          minReplicas: role.min
          maxReplicas: role.max
          rules: map(inEveryAccount(storage.outputs.accounts, role.scaleOn), (watched, index) => {
            name: 'queue-${index}'
            azureQueue: {
              accountName: watched.account
              queueName: watched.queue
              queueLength: alarmsPerWorker
              identity: identityId
            }
          })
        }
      }
    }
  }
]

output account string = storage.outputs.account
output accounts string[] = storage.outputs.accounts
output addAccounts string[] = storage.outputs.addAccounts
